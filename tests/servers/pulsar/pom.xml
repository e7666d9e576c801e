<?xml version="1.0" encoding="UTF-8"?>
<!-- Not a build: the list of jars that make up the test broker. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>leftoff</groupId>
  <artifactId>test-pulsar</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <!-- Left to itself, Maven picks versions of the libraries that don't work together. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>4.2.4</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>4.2.4</version>
      <exclusions>
        <!-- It would look for a cloud's metadata service. -->
        <exclusion>
          <groupId>*</groupId>
          <artifactId>opentelemetry-gcp-resources</artifactId>
        </exclusion>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>log4j-slf4j2-impl</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
  </dependencies>
</project>

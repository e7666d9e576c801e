//! Reading other systems' offsets.

use leftoff_store::dump::{Format, Offsets, Place, ReadOptions};
use leftoff_store::{ErrorKind, Result, limits};

const CLEAN: &str = "orders:0=42 orders:1=9007199254740993";

const CSV: &str = "orders,0,42\norders,1,9007199254740993\n";
const DESCRIBE: &str = "
Consumer group 'night shift' has no active members.

GROUP       TOPIC   PARTITION  CURRENT-OFFSET   LOG-END-OFFSET   LAG  CONSUMER-ID  HOST  CLIENT-ID
night shift orders  0          42               50               8    -            -     -
night shift orders  1          9007199254740993 9007199254740993 0    -            -     -
night shift orders  2          -                7                -    -            -     -
night shift -       -          -                -                -    c-1          /h    c
";
const CONNECT: &str = r#"{"offsets":[
  {"partition":{"kafka_topic":"orders","kafka_partition":0},"offset":{"kafka_offset":42}},
  {"offset":{"kafka_offset":"9007199254740993"},"partition":{"kafka_partition":"1","kafka_topic":"orders"}},
  {"partition":{"kafka_topic":"orders","kafka_partition":2},"offset":null}]}"#;
const DRUID: &str = r#"{"type":"kafka","partitions":{"type":"end","stream":"orders",
  "partitionOffsetMap":{"0":42,"1":9007199254740993}}}"#;
const SPARK: &str = r#"{"orders":{"1":9007199254740993,"0":42}}"#;

fn show(input: impl AsRef<[u8]>, options: &ReadOptions) -> Result<String> {
    let offsets = Offsets::read(input.as_ref(), options)?;
    let shown = offsets.iter().map(|(split, place)| match place {
        Place::Next(position) => format!("{split}={position}"),
        other => format!("{split}={other:?}"),
    });
    Ok(Vec::from_iter(shown).join(" "))
}

fn read(input: impl AsRef<[u8]>) -> String {
    show(input, &ReadOptions::new()).unwrap()
}

#[track_caller]
fn assert_refused(input: &str, cause: &str) {
    let error = show(input, &ReadOptions::new()).expect_err(input);
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains(cause), "{error:#} lacks {cause:?}");
}

#[test]
fn each_format_is_detected_and_gives_exact_positions_in_every_encoding() {
    let formats = [
        (CSV, Format::KafkaCsv),
        (DESCRIBE, Format::KafkaDescribe),
        (CONNECT, Format::Connect),
        (DRUID, Format::Druid),
        (SPARK, Format::Spark),
    ];
    for (text, format) in formats {
        assert_eq!(Offsets::read(text.as_bytes(), &ReadOptions::new()).unwrap().format(), format);
        assert_eq!(show(text, &ReadOptions::new().format(format)).unwrap(), CLEAN);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(&windows), CLEAN);
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(to_bytes));
            assert_eq!(read(utf16(&windows)), CLEAN);
            let error = Offsets::read(&utf16(text)[..], &ReadOptions::new()).unwrap_err();
            assert!(error.to_string().contains("UTF-16 with no byte order mark"), "{error}");
        }
    }
}

#[test]
fn a_csv_saved_by_a_person_gives_the_clean_result() {
    for text in [
        "Offsets of 1 March, 2026\n\nTopic;Partition;Offset\norders;0;42\n;;\norders;1;BIG;\n",
        "\"orders\", \"0\", \"42\"\n\n  orders ,1 , BIG",
        "orders\t0\t42\rorders\t1\tBIG\r",
        "offset,topic,partition,note\n42,orders,0,\"two\nlines\"\nBIG,orders,1,x\n",
        "[2026-03-01 08:00:00,123] WARN slow (kafka.admin)\ng,orders,0,42\ng,orders,1,BIG\n",
        "WARN: No action will be performed, as 1, 2\norders,0,42\norders,0,42\norders,1,BIG\n",
        "GROUP TOPIC PARTITION NEW-OFFSET\ng orders 0 42\ng orders 1 BIG\n",
    ] {
        assert_eq!(read(text.replace("BIG", "9007199254740993")), CLEAN, "{text}");
    }
}

#[test]
fn a_bad_or_ambiguous_row_is_refused_with_its_line_and_cause() {
    assert_refused("t,0,1\r\n\r\nt,1,-1\r\n", "line 3: the offset \"-1\" is negative");
    assert_refused("t,0,4.2E+11\nt,1,1\n", "line 1: the offset \"4.2E+11\" is in scientific");
    assert_refused("t;0;1,5\n", "line 1: the offset \"1,5\" has a fraction");
    assert_refused("t,0,18446744073709551616\n", "is too large");
    assert_refused("t,0,abc\nt,1,1\n", "line 1: the offset \"abc\" is not a number");
    assert_refused("t,0\nt,1,1\n", "line 1");
    assert_refused("t,0,1\nt,1\n", "line 2");
    assert_refused("t,0,1,234\n", "a comma in its offset");
    assert_refused("t,0,1\nt,0,2\n", "line 2: \"t:0\" has another offset on line 1");
    assert_refused("topic,partition,lag\nt,0,1\n", "line 1: the header must name");
    assert_refused("GROUP TOPIC PARTITION CURRENT-OFFSET LAG\ng t 0 12", "line 2");
    assert_refused("{\"t\":{\n\"0\":1,\n\"0\":2}}", "line 3: \"t:0\" has another offset on line 2");
    assert_refused("{\"t\":{\n\"0\":1.5}}", "line 2: the offset \"1.5\" has a fraction");
    assert_refused("{\"t\":{\"0\":-3}}", "is negative");
    assert_refused("{\"t\":{\n\"0\":1", "line 2: the file is cut");
    assert_refused(&CONNECT.replace("kafka_topic", "file"), "line 2: \"kafka_topic\" is missing");
    assert_refused("t,0,1\nt,1,2\nTotal,1,3\n", "line 3: this row looks like the sum");
    assert_refused(&format!("```\n{SPARK}\n```"), "line 2: JSON starts here");
    assert_refused("{\"t\":{\"0\":NaN}}", "line 1: this is not valid JSON");
    assert_refused(" \n", "the file is empty");
    assert_refused("topic,partition,offset\n", "holds no offsets");
}

#[test]
fn a_line_or_nesting_past_its_limit_is_refused() {
    let long = "t".repeat(limits::OFFSETS_LINE_BYTES);
    assert_refused(&format!("t,0,1\n{long},0,1\n"), "line 2: it passes the limit");
    assert_refused(&"[".repeat(100_000), "line 1: the nesting passes the limit");
}

#[test]
fn several_groups_need_one_to_be_chosen() {
    let text = "a,t,0,1\nb,t,0,2\n";
    assert_refused(text, "line 2: the file has several groups: \"a\", \"b\"");
    let group = |name: &str| show(text, &ReadOptions::new().group(name.to_owned()));
    assert_eq!(group("b").unwrap(), "t:0=2");
    assert_eq!(group("c").unwrap_err().hint(), Some("it has \"a\", \"b\""));
}

#[test]
fn last_read_adds_one_to_offsets_alone_and_never_wraps() {
    let options = ReadOptions::new().last_read(true);
    let spark = r#"{"t":{"0":41,"1":-2,"2":-1}}"#;
    assert_eq!(show(spark, &options).unwrap(), "t:0=42 t:1=beginning t:2=Latest");
    assert!(show(format!("t,0,{}", u64::MAX), &options).is_err());
}

#[test]
fn a_skipped_title_and_a_name_that_kafka_forbids_are_noted() {
    let offsets = Offsets::read("My offsets\n**t**,0,1\n".as_bytes(), &ReadOptions::new()).unwrap();
    let [title, name] = offsets.notes() else { panic!("{offsets:?}") };
    assert!(title.starts_with("line 1: \"My offsets\"") && name.contains("no topic named"));
}

#[test]
fn a_topic_named_like_a_warning_is_still_a_row() {
    assert_eq!(read("SLF4J: no binding\nSLF4J-logs,0,1\n#old,0,2\n"), "SLF4J-logs:0=1");
}

#[test]
fn a_topic_named_like_another_format_is_still_spark() {
    assert_eq!(read(r#"{"offsets":{"0":1},"partitions":{"0":2}}"#), "offsets:0=1 partitions:0=2");
    assert_eq!(read(r#"{"Items":{"0":3}}"#), "Items:0=3");
}

#[test]
fn druid_names_the_topic_in_each_key_when_it_reads_several() {
    let text = r#"{"partitions":{"stream":"a|b","partitionSequenceNumberMap":{"a:0":1,"b:0":2}}}"#;
    assert_eq!(read(text), "a:0=1 b:0=2");
}

#[test]
fn kcl_checkpoints_are_last_read_and_a_partial_scan_is_refused() {
    let sequence = "49590338271490256608559692538361571095921575989136588898";
    let scan = format!(
        r#"{{"Items":[
        {{"leaseKey":{{"S":"s0"}},"checkpoint":{{"S":"SHARD_END"}}}},
        {{"leaseKey":{{"S":"s1"}},"checkpoint":{{"S":"{sequence}"}},
          "checkpointSubSequenceNumber":{{"N":"3"}},"parentShardId":{{"SS":["s0"]}}}},
        {{"leaseKey":"s2","checkpoint":"TRIM_HORIZON"}},
        {{"leaseKey":"s3","checkpoint":"AT_TIMESTAMP"}}],"Count":4}}"#
    );
    let expected = format!("s0=Finished s1=after:{sequence}.3 s2=beginning");
    assert_eq!(read(&scan), expected);
    assert_eq!(show(&scan, &ReadOptions::new().last_read(true)).unwrap(), expected);
    assert_refused(&scan.replace("\"Count\"", "\"NextToken\""), "only one page");
}

#[test]
fn spark_s_own_file_an_old_describe_table_and_rpk_s_blocks_are_read_as_they_are() {
    let log = format!("v1\n{{\"batchWatermarkMs\":0,\"conf\":{{}}}}\n{SPARK}");
    assert_eq!(read(&log), CLEAN);
    assert_refused(&format!("{log}\n{SPARK}"), "several sources");
    assert_eq!(read(DESCRIBE.replace("2          -      ", "2          unknown")), CLEAN);
    let block = |group: &str, offset: u64| {
        format!(
            "GROUP        {group}\nCOORDINATOR  0\nSTATE        Empty\nBALANCER\nMEMBERS      0\nTOTAL-LAG    8\n\n\
             TOPIC   PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG  MEMBER-ID  CLIENT-ID  HOST\n\
             orders  0          {offset}        50              8\n\n"
        )
    };
    let blocks = block("day", 7) + &block("night", 42) + &block("dawn", 9);
    assert_eq!(
        show(&blocks, &ReadOptions::new().group("night".to_owned())).unwrap(),
        "orders:0=42"
    );
    assert_refused(&blocks, "several groups");
    assert_refused(&format!("  {}", blocks.replace('\n', "\n  ")), "several groups");
}

#[test]
fn a_name_and_three_numbers_with_no_header_are_ambiguous_unless_a_group_is_named() {
    assert_refused("orders,0,4200,5000\n", "a column more");
    let options = ReadOptions::new().group("orders".to_owned());
    assert_eq!(show("orders,0,4200,5000\n", &options).unwrap(), "0:4200=5000");
}

#[test]
fn a_packed_file_or_a_workbook_is_refused_as_that() {
    for start in [&b"\x1f\x8b\x08"[..], b"PK\x03\x04", b"\x28\xb5\x2f\xfd"] {
        let error = show(start, &ReadOptions::new()).unwrap_err();
        assert!(error.to_string().contains("compressed, or is a workbook"), "{error}");
    }
}

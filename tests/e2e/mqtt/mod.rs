//! The MQTT source, against Mosquitto.

mod bad_input;
mod broker;
mod ingest;
mod reading;
mod services;

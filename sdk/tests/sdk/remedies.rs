//! A program acts on an error's remedies.

use std::time::Duration;

use leftoff::reset::Request;
use leftoff::source::Known;
use leftoff::{ErrorKind, Remedy, ResetTo};

use crate::scripted::{Rig, read};

#[tokio::test]
async fn a_program_applies_the_remedy_of_an_expiry_and_goes_on() {
    let rig = Rig::new();
    rig.source.append("a", ["0"]).unwrap();
    assert_eq!(read(rig.bounded()).await.unwrap(), ["0"]);
    rig.source.append("a", ["1", "2", "3"]).unwrap();
    rig.source.expire("a", 3).unwrap();

    let error = read(rig.bounded()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Expired);
    assert_eq!(error.remedies(), [Remedy::reset("a", ResetTo::Earliest), Remedy::AcceptGaps]);
    let text = format!("{error:#}");
    assert!(text.contains("reset \"a\" to the earliest") && text.contains("OnExpired"), "{text}");

    let part = rig.store.source(error.source_name().unwrap()).unwrap();
    let (request, stored) =
        (Request::for_remedy(&error.remedies()[0]).unwrap(), Known::of(&part).unwrap());
    let survey = request.survey(&rig.source, &stored, Duration::from_secs(60)).await;
    part.reset(request.decide(&stored, &survey).unwrap().reset().clone()).unwrap();
    assert_eq!(read(rig.bounded()).await.unwrap(), ["3"]);
}

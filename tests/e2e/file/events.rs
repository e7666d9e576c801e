//! The kernel's file events, with polling too slow to explain what is read.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use leftoff_tests::eventually;

use super::folder::{Folder, take};

#[tokio::test]
async fn a_write_is_read_with_no_poll_under_any_name_of_its_file() {
    for name in ["app.log", "hard-link"] {
        let folder = Folder::new("*.log");
        folder.write("app.log", "one\n");
        std::fs::hard_link(folder.path("app.log"), folder.path("hard-link")).unwrap();
        let mut consumer =
            folder.follow(folder.files().poll_interval(Duration::from_secs(3600))).await;
        assert_eq!(take(&mut consumer, 1).await, ["one"]);
        folder.append(name, "two\n");
        assert_eq!(take(&mut consumer, 1).await, ["two"]);
    }
}

#[tokio::test]
async fn watches_follow_the_files_and_end_with_their_consumer() {
    let is_watched = |inode: u64| {
        let descriptors = std::fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
        let mut infos = descriptors.flat_map(|entry| std::fs::read_to_string(entry.path()));
        infos.any(|info| info.contains("inotify wd:") && info.contains(&format!(" ino:{inode:x} ")))
    };
    let folder = Folder::new("**/*.log");
    folder.write("a.log", "one\n");
    let mut consumer = folder.follow(folder.files()).await;
    folder.write("new/folder/b.log", "two\n");
    assert_eq!(take(&mut consumer, 2).await, ["one", "two"]);
    let inode = folder.path("new/folder/b.log").metadata().unwrap().ino();
    eventually("the new file is watched", async || is_watched(inode)).await;
    consumer.close().await.unwrap();
    eventually("the watch is given back", async || !is_watched(inode)).await;
}

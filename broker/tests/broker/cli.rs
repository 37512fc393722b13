use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Server, reentry, run, signal};

#[test]
fn the_demo_tells_its_story() {
    let story = run(reentry().args(["demo", "--fast"]), b"").text();
    for part in
        ["sync ", "async ", "oneway ", "back in 500ms", "back in 1s500ms", "delivery 3", "%DLQ%billing"]
    {
        assert!(story.contains(part), "{part:?} is missing from:\n{story}");
    }
    assert_eq!(story.matches("the card was declined").count(), 3);
}

#[test]
fn a_failing_command_is_retried_and_its_message_ends_among_the_dead_letters() {
    let server = Server::start(&[]);
    server.run(&["group", "set", "g", "--backoff", "50ms 1h", "--max-reconsume-times", "2"]).text();
    let id = server.run(&["send", "t", "$(echo pwned)", "--tag", "paid", "--key", "k"]).text();
    let script = r#"echo "$REENTRY_MESSAGE_ID $REENTRY_RECONSUME_TIMES $(cat)"; printf 'no \033[2Jdatabase\n' >&2; exit 3"#;
    let seen = server.run(&["consume", "t", "--group", "g", "--exec", script, "--count", "2"]).text();
    assert_eq!(seen, format!("{0} 0 $(echo pwned)\n{0} 1 $(echo pwned)\n", id.trim()));

    let [waiting] = &server.run(&["retry", "list", "g", "--json"]).json()[..] else { panic!("one retry") };
    assert_eq!(
        (&waiting["reconsume_times"], &waiting["attempts"][1]["reason"]),
        (&json!(2), &json!("no \x1b[2Jdatabase"))
    );
    let levels = server.run(&["topic", "show", "SCHEDULE_TOPIC_XXXX", "--json"]).json().remove(0);
    assert_eq!(
        (&levels["messages"], &levels["queues"][16]["messages"], &levels["queues"][16]["delay"]),
        (&json!(1), &json!(1), &json!("1h"))
    );
    assert_eq!(server.run(&["consume", "SCHEDULE_TOPIC_XXXX", "--count", "1"]).text(), "$(echo pwned)\n");

    server.run(&["group", "set", "h", "--backoff", "1ms", "--max-reconsume-times", "1"]).text();
    server.run(&["consume", "t", "--group", "h", "--exec", script, "--count", "2"]).text();
    let [dead] = &server.run(&["dlq", "list", "h", "--json"]).json()[..] else { panic!("one dead letter") };
    let fields = ["id", "topic", "body", "tag", "reconsume_times"].map(|field| dead[field].clone());
    assert_eq!(fields, [json!(id.trim()), json!("t"), json!("$(echo pwned)"), json!("paid"), json!(1)]);
    let table = server.run(&["dlq", "list", "h"]).text();
    assert!(table.contains("no \\u{1b}[2Jdatabase") && !table.contains('\x1b'), "{table}");
    assert_eq!(
        server.run(&["consume", "%DLQ%h", "--group", "ops", "--count", "1"]).text(),
        "$(echo pwned)\n"
    );
    assert_eq!(server.run(&["dlq", "list", "g", "--json"]).text(), "");
}

#[test]
fn a_log_file_comes_out_complete_and_in_order_in_every_mode() {
    let server = Server::start(&["--segment-size", "1MiB"]);
    for (mode, count) in [("oneway", 30_000), ("async", 30_000), ("sync", 50)] {
        let log: String = (0..count)
            .map(|n| format!("2030-01-31 09:00:00 INFO request {n} took {} ms\n", n % 97))
            .collect();
        let path = server.directory.path().join("app.txt");
        std::fs::write(&path, &log).unwrap();
        let sent = server.run(&["send", mode, "--lines", path.to_str().unwrap(), "--mode", mode]);
        assert_eq!((sent.stderr.clone(), sent.text()), (format!("{count} lines sent\n"), String::new()));

        let [half, all] = [count / 2, count].map(|count| count.to_string());
        let halves =
            [(); 2].map(|()| server.run(&["consume", mode, "--group", "g", "--count", &half]).text());
        assert!(
            halves.concat() == log && server.run(&["consume", mode, "--count", &all]).text() == log,
            "{mode}"
        );
        assert_eq!(server.run(&["consume", mode, "--group", "g", "--idle-exit", "100ms"]).text(), "");
    }
}

#[test]
fn lines_as_people_save_them_give_the_same_messages() {
    let server = Server::start(&[]);
    let longest = vec![b'x'; 4 << 20];
    let input = [
        b"\xEF\xBB\xBFone\r\n\r\n\ntwo \xFF\r\n",
        &longest[..],
        b"y\n",
        &longest,
        &longest,
        b"\n",
        &longest,
        b"\r\nlast",
    ]
    .concat();
    let sent = run(&mut server.command(&["send", "t", "--lines", "-", "--json"]), &input);
    assert!(
        !sent.status.success()
            && sent.stderr.contains("line 5 is too large")
            && sent.stderr.contains("line 6 is")
    );
    assert_eq!(sent.stdout, b"{\"sent\":4,\"empty\":2,\"failed\":2,\"unconfirmed\":0}\n");
    assert!(
        server.run(&["consume", "t", "--count", "4"]).stdout
            == [b"one\ntwo \xFF\n", &longest[..], b"\nlast\n"].concat()
    );
    assert_eq!(server.run(&["consume", "t", "--count", "2", "--json"]).json()[1]["body_base64"], "dHdvIP8=");
}

#[test]
fn a_lone_line_leaves_at_once_and_both_ends_ride_out_a_restart() {
    let mut server = Server::start(&[]);
    let mut sender = server.command(&["send", "t", "--lines", "-"]).spawn().unwrap();
    let mut consumer = server.command(&["consume", "t", "--group", "g"]).spawn().unwrap();
    let mut printed = BufReader::new(consumer.stdout.take().unwrap()).lines().map(Result::unwrap);
    write!(sender.stdin.as_ref().unwrap(), "before\naft").unwrap();
    assert_eq!(printed.next().unwrap(), "before");
    server.stop(Signal::KILL);
    server.start_again();
    writeln!(sender.stdin.take().unwrap(), "er").unwrap();
    assert!(printed.any(|line| line == "after"));
    assert!(sender.wait().unwrap().success() && signal(&mut consumer, Signal::INT).success());
    assert_eq!(server.run(&["group", "show", "g", "--json"]).json()[0]["lag"], 0);
}

#[test]
fn a_consumer_whose_reader_has_gone_acks_nothing_more() {
    let server = Server::start(&[]);
    let mut idle = server.command(&["consume", "t", "--group", "g"]).spawn().unwrap();
    drop(idle.stdout.take());
    assert!(idle.wait().unwrap().success());

    server.run(&["send", "t", "m"]).text();
    let mut busy = server.command(&["consume", "t", "--group", "g", "--exec", "yes"]).spawn().unwrap();
    assert_eq!(BufReader::new(busy.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "y");
    assert!(busy.wait().unwrap().success());
    let again = server.run(&["consume", "t", "--group", "g", "--count", "1", "--json"]).json();
    assert_eq!(again[0]["reconsume_times"], 0);
}

#[test]
fn a_command_does_not_outlive_its_consumer() {
    let server = Server::start(&[]);
    server.run(&["send", "t", "m"]).text();
    let script = "echo started; sleep 20 >/dev/null; echo outlived";
    let mut consumer = server.command(&["consume", "t", "--group", "g", "--exec", script]).spawn().unwrap();
    let mut printed = BufReader::new(consumer.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(printed.next().unwrap(), "started");
    signal(&mut consumer, Signal::KILL);
    assert_eq!(printed.next(), None);
}

#[test]
fn looking_waits_for_a_topic_and_makes_none() {
    let server = Server::start(&[]);
    assert_eq!(server.run(&["consume", "t", "--idle-exit", "10ms"]).text(), "");
    server.run(&["topic", "show", "t"]).fails_with("the topic t does not exist");
    let mut reader = server.command(&["consume", "t", "--count", "1", "--from", "newest"]).spawn().unwrap();
    let said = BufReader::new(reader.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(said, "waiting for the topic t to exist");
    server.run(&["send", "t", "first"]).text();
    assert_eq!(reader.wait_with_output().unwrap().stdout, b"first\n");
}

#[test]
fn a_file_saved_as_utf16_gives_the_same_messages() {
    let server = Server::start(&[]);
    let path = server.directory.path().join("saved.txt");
    let units = || "\u{feff}één\r\n上\r\n".encode_utf16();
    let saved: [Vec<u8>; 3] = [
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
        "\u{feff}één\n上".into(),
    ];
    for bytes in saved {
        std::fs::write(&path, bytes).unwrap();
        server.run(&["send", "t", "--lines", path.to_str().unwrap()]).text();
    }
    assert_eq!(server.run(&["consume", "t", "--count", "6"]).text(), "één\n上\n".repeat(3));
}

#[test]
fn topics_groups_timers_and_transactions_from_the_command_line() {
    let server = Server::start(&[]);
    server.run(&["topic", "create", "fifo", "--queues", "2", "--type", "fifo"]).text();
    server.run(&["send", "fifo", "m"]).fails_with("takes only messages of type Fifo");
    server.run(&["send", "fifo", "m", "--message-group", "a"]).text();
    let table = server.run(&["topic", "list"]).text();
    assert!(
        table.lines().any(|row| row.split_whitespace().take(4).eq(["fifo", "fifo", "2", "1"])),
        "{table}"
    );
    let group = server.run(&["group", "set", "g", "--fifo", "--json"]).json().remove(0);
    assert_eq!(
        (&group["fifo"], &group["backoff"][2], &group["max_reconsume_times"]),
        (&json!(true), &json!("1m"), &json!(16))
    );

    let ticket = |flags: &[&str]| {
        server.run(&[&["send", "t"], flags].concat()).text().split_whitespace().nth(1).unwrap().to_owned()
    };
    server.run(&["recall", "t", &ticket(&["recalled", "--delay", "1d"])]).text();
    server.run(&["transaction", "rollback", "t", &ticket(&["dropped", "--transaction"])]).text();
    server
        .run(&["transaction", "commit", "t", &ticket(&["kept", "--transaction", "--property", "n=2"])])
        .text();
    server.run(&["send", "t", "timed", "--delay", "50ms", "--property", "n=3"]).text();
    run(&mut server.command(&["send", "t", "--property", "n=1"]), b"piped").text();
    assert_eq!(server.run(&["consume", "t", "--sql", "n > 1", "--count", "2"]).text(), "kept\ntimed\n");
    assert_eq!(server.run(&["topic", "show", "t", "--json"]).json()[0]["messages"], 3);
    assert_eq!(server.run(&["consume", "t", "--from", "newest", "--idle-exit", "50ms"]).text(), "");
}

#[test]
fn bad_input_gets_an_error_that_names_the_cause() {
    let mut server = Server::start(&[]);
    let (directory, other) =
        (server.directory.path().to_str().unwrap().to_owned(), tempfile::tempdir().unwrap());
    let serve = |flags: &[&str]| run(reentry().current_dir(other.path()).arg("serve").args(flags), b"");
    serve(&["--grpc-port", server.port()]).fails_with(&format!("{}: Address already in use", server.address));
    serve(&["--grpc-port", "0", "--data-dir", &directory]).fails_with("in use by another broker");
    serve(&["--bind", "0.0.0.0"]).fails_with("--allow-anonymous");
    serve(&["--grpc-port", "0", "--data-dir", "/dev/null"]).fails_with("not a directory");
    serve(&["--grpc-port", "off"]).fails_with("all off");
    serve(&["--flush", "maybe"]).fails_with("--flush");
    serve(&["--delay-levels", "1s soon"]).fails_with("\"soon\" is not a duration");
    serve(&["--delay-levels", ""]).fails_with("delay_levels must list");
    serve(&["--segment-size", "1KiB"]).fails_with("segment_size must be");
    serve(&["--config", "missing.toml"]).fails_with("cannot read missing.toml");
    assert_eq!(std::fs::read_dir(other.path()).unwrap().count(), 0);

    server.run(&["send", "t", "kept"]).text();
    run(&mut server.command(&["send", "t"]), &vec![0; (4 << 20) + 1]).fails_with("too large");
    server.run(&["send", "t", ""]).fails_with("empty");
    for mode in ["sync", "async", "oneway"] {
        server.run(&["send", "a\x1b/b", "m", "--mode", mode]).fails_with(r#"illegal topic name "a\u{1b}/b""#);
        run(&mut server.command(&["send", "a/b", "--lines", "-", "--mode", mode]), b"m\n")
            .fails_with("illegal topic name");
    }
    server.run(&["send", "t", "--lines", "missing.txt"]).fails_with("cannot read missing.txt");
    server.run(&["send", "t", "m", "--delay", "400d"]).fails_with("max_delay");
    server.run(&["consume", "t", "--group", "a b"]).fails_with("illegal group name");
    server.run(&["consume", "t", "--from", "yesterday"]).fails_with("expected oldest");
    server.run(&["group", "reset", "g", "--to", "newest", "--topic", ""]).fails_with("--topic");
    server.run(&["send", "t", "m", "--change-topic"]).fails_with("--change-topic");
    server.run(&["consume", "t", "--change-filter"]).fails_with("--group");
    server.run(&["recall", "t", "00"]).fails_with("not a transaction id or recall handle");
    server.run(&["dlq", "list", "nobody"]).fails_with("the group nobody does not exist");
    server.run(&["topic", "list", "--tls"]).fails_with("--tls-ca");
    server.run(&["topic", "list", "--server", "localhost"]).fails_with("host:port");
    assert_eq!(server.run(&["consume", "t", "--idle-exit", "100ms"]).text(), "kept\n");

    assert!(server.stop(Signal::TERM).success());
    server
        .run(&["send", "t", "m"])
        .fails_with(&format!("cannot reach the broker at {}: Connection refused", server.address));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("reentry.toml");
    let settings = "\u{feff}# Saved on Windows\r\nmax_reconsume_times = 1\r\ndefault_queues = 1\r\ndelay_levels = \"7s\"\r\nsegment_size = \"1MiB\"\r\n";
    std::fs::write(&file, settings).unwrap();
    let mut command = reentry();
    command.current_dir(directory.path()).args([
        "serve",
        "--grpc-port",
        "0",
        "--config",
        "reentry.toml",
        "--default-queues",
        "3",
    ]);
    let mut child =
        command.env("REENTRY_DEFAULT_QUEUES", "2").env("REENTRY_MAX_RECONSUME_TIMES", "2").spawn().unwrap();
    let address = crate::process::await_ready(&mut child);
    let ask = |what: [&str; 3]| {
        run(reentry().args(what).args(["--json", "--server", &address]), b"").json().remove(0)
    };
    let (group, topic) = (ask(["group", "set", "g"]), ask(["topic", "create", "t"]));
    assert!(signal(&mut child, Signal::TERM).success());
    assert_eq!((&group["backoff"], &group["max_reconsume_times"]), (&json!(["7s"]), &json!(2)));
    assert_eq!(topic["queues"].as_array().unwrap().len(), 3);

    std::fs::write(&file, "max_reconsume_time = 1").unwrap();
    run(&mut command, b"").fails_with("unknown field `max_reconsume_time`");
}

#[test]
fn a_groups_filter_changes_only_when_that_is_asked_for() {
    let server = Server::start(&[]);
    let consume = |group: &str, flags: &[&str]| {
        server.run(&[&["consume", "t", "--group", group, "--count", "1"], flags].concat())
    };
    server.run(&["topic", "create", "t", "--queues", "1"]).text();
    for tag in ["a", "x", "b", "x", "c"] {
        server.run(&["send", "t", tag, "--tag", tag]).text();
    }
    assert_eq!(consume("all", &[]).text(), "a\n");
    consume("all", &["--tag", "x"]).fails_with("--change-filter");
    consume("all", &["--sql", "n > 1"]).fails_with("--change-filter");
    assert_eq!(server.run(&["group", "show", "all", "--json"]).json()[0]["lag"], 4);

    assert_eq!(consume("some", &["--tag", "x || y"]).text(), "x\n");
    consume("some", &[]).fails_with(r#"with the filter "x || y""#);
    assert_eq!(consume("some", &["--tag", "y||x"]).text(), "x\n");
    assert_eq!(consume("all", &["--tag", "c", "--change-filter"]).text(), "c\n");
}

#[test]
fn a_consumer_does_not_join_live_members_that_have_another_filter() {
    let server = Server::start(&[]);
    server.run(&["send", "t", "m", "--tag", "a"]).text();
    let mut member = server.command(&["consume", "t", "--group", "g", "--tag", "a"]).spawn().unwrap();
    let mut printed = BufReader::new(member.stdout.take().unwrap()).lines();
    assert_eq!(printed.next().unwrap().unwrap(), "m");
    let other = server.run(&["consume", "t", "--group", "g", "--idle-exit", "10ms"]);
    assert!(signal(&mut member, Signal::INT).success());
    other.fails_with("--change-filter");
}

#[test]
fn a_start_that_does_not_apply_is_pointed_out() {
    let server = Server::start(&[]);
    let consume = || server.run(&["consume", "t", "--group", "g", "--from", "newest", "--idle-exit", "10ms"]);
    assert_eq!(consume().stderr, "");
    assert!(consume().stderr.contains("--from does not apply"));
}

#[test]
fn check_reports_a_state_that_breaks_its_invariants() {
    use reentry_store::{Opened, Options, Store, Table, disk::OsDisk};

    let directory = tempfile::tempdir().unwrap();
    let check = || run(reentry().args(["check", "--data-dir"]).arg(directory.path()), b"");
    let disk = std::sync::Arc::new(OsDisk::lock(directory.path()).unwrap());
    let Opened { mut store, writer, .. } = Store::open(disk, Options::default()).unwrap();
    assert_eq!(check().text(), "no damage in 0 messages\n");

    // A snapshot whose files are intact, but which has a pending message of no subscription.
    let pending: Table<2, 5> = Table::new(1);
    store.index().insert(pending, [77 << 32, 0], [0; 5]).unwrap();
    store.want_snapshot();
    let checkpoint = store.checkpoint(Vec::new()).unwrap();
    store.checkpoint_saved(checkpoint.save(writer.durable_index()).unwrap());
    let checked = check();
    assert!(
        String::from_utf8_lossy(&checked.stdout).contains("SubscriptionId(77) has rows, but does not exist")
    );
    assert!(!checked.status.success() && checked.stderr.contains("the state that they give is inconsistent"));
}

#[test]
fn a_topic_whose_limit_is_refused_is_not_made() {
    let server = Server::start(&[]);
    server.run(&["topic", "create", "%RETRY%g", "--max-age", "1h"]).fails_with("the broker alone shapes");
    assert!(!server.run(&["topic", "show", "%RETRY%g"]).status.success());
}

use std::process::Command;

/// Says nothing of speed: only that each workload runs, and finds that all it sent has arrived.
#[test]
fn every_workload_runs_and_reports() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("runs.json");
    let mut command = Command::new(env!("CARGO_BIN_EXE_reentry-bench"));
    let output = command
        .args([
            "--seconds",
            "0.1",
            "--runs",
            "1",
            "--rate",
            "500",
            "--messages",
            "500",
            "--many",
            "5",
            "--json",
        ])
        .arg(&path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8(output.stdout).unwrap().contains("% of do-nothing"));

    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let runs = report["runs"].as_array().unwrap();
    assert!(runs.len() >= 28 && runs.iter().all(|run| run["messages"].as_u64() > Some(0)), "{runs:?}");
}

#[test]
fn each_protocol_can_be_consumed_while_it_sends() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reentry-bench"));
    command.args(["pipelined", "oneway", "classic", "unary", "amqp", "--sustained", "--bodies", "log"]);
    let output = command.args(["--seconds", "0.1", "--runs", "1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(table.lines().skip(2).filter(|line| line.starts_with('|')).count(), 5, "{table}");
}

/// A workload fails unless all that it has sent arrives.
#[test]
fn each_feature_runs_through_each_protocol() {
    for feature in ["timer", "transaction", "tag-filter", "sql-filter", "one-key", "many-keys"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reentry-bench"));
        command.args(["pipelined", "unary", "classic", "--feature", feature]);
        let output = command.args(["--seconds", "0.05", "--runs", "1"]).output().unwrap();
        assert!(output.status.success(), "{feature}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

/// Each of these also checks that its job has had its effect.
#[test]
fn every_large_job_and_comparison_runs_at_a_tiny_size() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reentry-bench"));
    let output = command.args(["bounds", "--scale", "0.00001", "--seconds", "0.05"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let tables = String::from_utf8(output.stdout).unwrap();
    let rows = tables.split("\n\n").map(|table| table.lines().skip(2).count());
    assert_eq!(Vec::from_iter(rows), [10, 6], "{tables}");
}

//! Three real processes, driven as an operator would.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use reentry::listeners::classic::codes::{POP, UNAVAILABLE};
use reentry_client::{Client, Failure, Message, Outcome, ProducerOptions};
use reentry_proto::rocketmq::messaging_service_client::MessagingServiceClient;
use reentry_proto::rocketmq::{self as mq};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::PATIENCE;
use crate::classic::{self, Classic};
use crate::process::{Ran, await_ready, reentry, run, signal};
use crate::proxy::Proxy;

struct Nodes {
    directory: TempDir,
    /// Each node has an address of its own, so that no other test can take a port while it is down.
    hosts: Vec<String>,
    children: Vec<Option<Child>>,
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for child in self.children.iter_mut().flatten() {
            signal(child, Signal::KILL);
        }
    }
}

fn until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

impl Nodes {
    fn new() -> Self {
        let [high, low] = [fastrand::u8(1..), fastrand::u8(..)];
        let hosts = Vec::from_iter((1..=3).map(|node| format!("127.{high}.{low}.{node}")));
        assert!(TcpListener::bind((&*hosts[0], 7000)).is_ok(), "all of 127.0.0.0/8 is on the loopback");
        let nodes = Self { directory: tempfile::tempdir().unwrap(), hosts, children: vec![None, None, None] };
        run(reentry().args(["cluster", "key"]).arg(nodes.key()), b"").text();
        nodes
    }

    /// A cluster that has grown from a lone broker with one message.
    fn grown() -> Self {
        let mut nodes = Self::new();
        nodes.start_with(0, &[]);
        nodes.run(0, &["send", "old", "from before"]).text();
        nodes.stop(0, Signal::TERM);
        (0..3).for_each(|node| nodes.start(node));
        nodes.run(0, &["cluster", "init"]).text();
        nodes.until_whole();
        nodes
    }

    fn with_classic_ports() -> Self {
        let mut nodes = Self::new();
        (0..3).for_each(|node| nodes.start_with_classic_port(node));
        nodes.run(0, &["cluster", "init"]).text();
        nodes.until_whole();
        nodes
    }

    fn start_with_classic_port(&mut self, node: usize) {
        self.start_in_cluster(node, &["--classic-port", "10911"]);
    }

    async fn classic(&self, node: usize) -> Classic {
        Classic::at((&*self.hosts[node], 10911)).await
    }

    fn key(&self) -> PathBuf {
        self.directory.path().join("cluster.key")
    }

    fn data(&self, node: usize) -> PathBuf {
        self.directory.path().join(node.to_string())
    }

    fn name(&self, node: usize) -> String {
        format!("{}:7000", self.hosts[node])
    }

    fn server(&self, node: usize) -> String {
        format!("{}:8081", self.hosts[node])
    }

    fn servers(&self) -> String {
        Vec::from_iter((0..3).map(|node| self.server(node))).join(",")
    }

    fn serve(&self, node: usize, flags: &[&str]) -> std::process::Command {
        let mut command = reentry();
        command.args(["serve", "--bind", &self.hosts[node], "--segment-size", "1MiB", "--data-dir"]);
        command.arg(self.data(node)).args(flags);
        command
    }

    fn start_with(&mut self, node: usize, flags: &[&str]) {
        let mut child = self.serve(node, flags).stderr(Stdio::inherit()).spawn().unwrap();
        await_ready(&mut child);
        self.children[node] = Some(child);
    }

    fn start(&mut self, node: usize) {
        self.start_in_cluster(node, &[]);
    }

    fn start_in_cluster(&mut self, node: usize, more_flags: &[&str]) {
        let (name, key) = (self.name(node), self.key());
        let peers = Vec::from_iter((0..3).map(|node| self.name(node))).join(",");
        let flags =
            ["--cluster-address", &name, "--cluster-peers", &peers, "--cluster-key", key.to_str().unwrap()];
        self.start_with(node, &[&flags, more_flags].concat());
    }

    fn stop(&mut self, node: usize, with: Signal) {
        let status = signal(&mut self.children[node].take().unwrap(), with);
        assert!(with == Signal::KILL || status.success());
    }

    fn run(&self, node: usize, arguments: &[&str]) -> Ran {
        run(reentry().env("REENTRY_SERVER", self.server(node)).args(arguments), b"")
    }

    fn roles(&self) -> Vec<String> {
        let status = run(reentry().args(["cluster", "status", "--json", "--server", &self.servers()]), b"");
        // The node that is asked may be losing its leader.
        let nodes = if status.status.success() { status.json() } else { Vec::new() };
        nodes.iter().map(|node| node["role"].as_str().unwrap().into()).collect()
    }

    fn until_roles(&self, wanted: &[&str]) {
        until(&format!("the roles are {wanted:?}"), || {
            let mut roles = self.roles();
            roles.sort();
            roles == wanted
        });
    }

    fn until_whole(&self) {
        self.until_roles(&["follower", "follower", "leader"]);
    }

    fn leader(&self) -> usize {
        self.roles().iter().position(|role| role == "leader").unwrap()
    }

    async fn client(&self) -> Client {
        Client::connect(&self.servers()).await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_send_is_stored_once_and_in_order_through_kills_pauses_and_restarts() {
    let mut nodes = Nodes::grown();
    let client = nodes.client().await;
    let producer = client.producer_with(ProducerOptions { timeout: PATIENCE, ..ProducerOptions::default() });
    let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let sending = tokio::spawn(async move {
        let mut sent = 0;
        while stopped.try_recv().is_err() {
            producer.send(Message::new("t", sent.to_string()).message_group("one")).await.unwrap();
            sent += 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        sent
    });
    for with in [Signal::KILL, Signal::TERM, Signal::STOP] {
        let leader = nodes.leader();
        if with == Signal::STOP {
            let paused = Pid::from_child(nodes.children[leader].as_ref().unwrap());
            kill_process(paused, Signal::STOP).unwrap();
            let other = (leader + 1) % 3;
            until("another node leads", || nodes.run(other, &["send", "other", "x"]).status.success());
            kill_process(paused, Signal::CONT).unwrap();
        } else {
            nodes.stop(leader, with);
            nodes.until_roles(&["follower", "leader", "unreachable"]);
            nodes.start(leader);
        }
        nodes.until_whole();
    }
    stop.send(()).unwrap();
    let sent: usize = sending.await.unwrap();

    let read = crate::read_all(&client, "t").await;
    let bodies =
        Vec::from_iter(read.iter().map(|it| String::from_utf8_lossy(&it.body).parse::<usize>().unwrap()));
    assert_eq!(bodies, Vec::from_iter(0..sent));
    assert_eq!(crate::read_all(&client, "old").await[0].body, "from before");
}

/// Starts a consumer of the group g that holds one message of the topic t, and does not settle it.
fn holding_consumer(server: &str) -> Child {
    let command = |arguments: &[&str]| {
        let mut command = reentry();
        command.env("REENTRY_SERVER", server).args(arguments);
        command
    };
    run(&mut command(&["group", "set", "g", "--backoff", "10ms"]), b"").text();
    run(&mut command(&["send", "t", "m"]), b"").text();
    let consumer = command(&["consume", "t", "--group", "g", "--exec", "sleep 60"]).spawn().unwrap();
    until("the consumer has it", || {
        run(&mut command(&["group", "show", "g", "--json"]), b"").json()[0]["topics"][0]["in_flight"] == 1
    });
    consumer
}

async fn failures_of_next_message(server: &str) -> u32 {
    let client = Client::connect(server).await.unwrap();
    let mut consumer = client.consumer("g").subscribe("t").stream().await.unwrap();
    let (delivery, lease) = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap();
    lease.settle(Outcome::Success);
    consumer.close().await.unwrap();
    delivery.reconsume_times
}

/// To the node, this is a consumer that has closed its connection because it got no answer.
fn leave_during_a_pause(node: &Child, consumer: &mut Child) {
    kill_process(Pid::from_child(node), Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_millis(1500));
    signal(consumer, Signal::KILL);
    kill_process(Pid::from_child(node), Signal::CONT).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn losing_the_node_that_relays_a_consumer_counts_no_failure_but_losing_the_consumer_does() {
    let mut nodes = Nodes::grown();
    let leader = nodes.leader();
    let (direct, follower) = (nodes.server(leader), (leader + 1) % 3);
    signal(&mut holding_consumer(&nodes.server(follower)), Signal::KILL);
    assert_eq!(failures_of_next_message(&direct).await, 1);

    let mut consumer = holding_consumer(&nodes.server(follower));
    nodes.stop(follower, Signal::KILL);
    signal(&mut consumer, Signal::KILL);
    assert_eq!(failures_of_next_message(&direct).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_gives_up_a_silent_relay_causes_no_failure() {
    let nodes = Nodes::grown();
    let leader = nodes.leader();
    let follower = (leader + 1) % 3;
    let mut consumer = holding_consumer(&nodes.server(follower));
    leave_during_a_pause(nodes.children[follower].as_ref().unwrap(), &mut consumer);
    assert_eq!(failures_of_next_message(&nodes.server(leader)).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_gives_up_a_paused_lone_broker_causes_no_failure() {
    let mut nodes = Nodes::new();
    nodes.start_with(0, &[]);
    let mut consumer = holding_consumer(&nodes.server(0));
    leave_during_a_pause(nodes.children[0].as_ref().unwrap(), &mut consumer);
    assert_eq!(failures_of_next_message(&nodes.server(0)).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_waits_through_a_failover_and_keeps_its_count() {
    const DELAY: Duration = Duration::from_secs(3);
    let mut nodes = Nodes::grown();
    let client = nodes.client().await;
    client.producer().send(Message::new("t", "m")).await.unwrap();
    let mut consumer = client.consumer("g").subscribe("t").stream().await.unwrap();
    let (_, lease) = consumer.next().await.unwrap();
    let failed_at = Instant::now();
    lease.settle(Failure::new("down").retry_after(DELAY));
    consumer.close().await.unwrap();
    nodes.stop(nodes.leader(), Signal::KILL);

    let mut consumer = client.consumer("g").subscribe("t").stream().await.unwrap();
    let (delivery, _) = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap();
    assert!(failed_at.elapsed() >= DELAY);
    assert_eq!(delivery.reconsume_times, 1);
}

#[test]
fn an_operator_hands_over_replaces_a_node_and_recovers_from_one_survivor() {
    let mut nodes = Nodes::grown();
    nodes.run(1, &["cluster", "init"]).fails_with("in a cluster already");
    nodes.run(0, &["cluster", "transfer", "nowhere:1"]).fails_with("no member has the address");
    nodes.run(0, &["cluster", "transfer", &nodes.name(2)]).text();
    assert_eq!(nodes.roles(), ["follower", "follower", "leader"]);
    nodes.run(0, &["cluster", "remove", &nodes.name(2)]).fails_with("is the leader");

    nodes.stop(0, Signal::KILL);
    run(&mut nodes.serve(0, &[]), b"").fails_with("belongs to a node of a cluster");
    nodes.run(1, &["cluster", "remove", &nodes.name(1)]).fails_with("too few of the voters");
    std::fs::remove_dir_all(nodes.data(0)).unwrap();
    nodes.start(0);
    nodes.until_whole();

    nodes.stop(2, Signal::KILL);
    nodes.stop(1, Signal::KILL);
    until("the node says that it has no leader", || {
        nodes.run(0, &["topic", "list"]).stderr.contains("majority")
    });
    assert_eq!(nodes.roles(), ["follower", "unreachable", "unreachable"]);
    nodes.stop(0, Signal::TERM);
    run(reentry().args(["cluster", "recover", "--data-dir"]).arg(nodes.data(0)), b"").text();
    for node in 1..3 {
        std::fs::remove_dir_all(nodes.data(node)).unwrap();
    }
    (0..3).for_each(|node| nodes.start(node));
    nodes.until_whole();
    assert_eq!(nodes.run(2, &["consume", "old", "--count", "1"]).text(), "from before\n");

    nodes.run(0, &["cluster", "remove", &nodes.name(2)]).text();
    assert_eq!(nodes.roles(), ["leader", "follower"]);
    let checked = run(reentry().args(["check", "--data-dir"]).arg(nodes.data(1)), b"").text();
    assert_eq!(checked, "no damage in 1 messages\n");
}

#[test]
fn an_operator_sees_a_differing_setting_checks_the_nodes_and_replaces_a_running_one() {
    let mut nodes = Nodes::grown();
    let follower = (nodes.leader() + 1) % 3;
    nodes.stop(follower, Signal::TERM);
    let checked = nodes.run(nodes.leader(), &["cluster", "check"]);
    assert!(!checked.status.success() && checked.stderr.contains("the check has found problems"));
    nodes.start_in_cluster(follower, &["--retention", "1h"]);
    nodes.until_whole();
    let status = nodes.run(follower, &["cluster", "status", "--json"]).json();
    for (node, status) in status.iter().enumerate() {
        let expected: &[&str] = if node == follower { &["retention"] } else { &[] };
        assert_eq!(status["differing_settings"], serde_json::json!(expected));
    }

    nodes.run(follower, &["cluster", "replace", &nodes.name(follower)]).text();
    nodes.until_whole();
    let old_files =
        nodes.data(follower).join(format!("replaced-{}", status[follower]["id"].as_str().unwrap()));
    assert_eq!(
        run(reentry().args(["check", "--data-dir"]).arg(old_files), b"").text(),
        "no damage in 1 messages\n"
    );
    let checked = nodes.run(0, &["cluster", "check", "--json"]).json();
    let states = Vec::from_iter(checked.iter().filter_map(|node| node["state"].as_str()));
    assert!(states.len() == 2 && states[0] == states[1], "{checked:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_goes_to_the_leader_and_so_outlives_the_first_node_of_its_list() {
    let mut nodes = Nodes::grown();
    let (leader, follower) = (nodes.leader(), (nodes.leader() + 1) % 3);
    let mut went_on = false;
    // A loaded machine may make the leader answer too late to be chosen.
    for _ in 0..5 {
        let servers = [follower, follower, follower, leader].map(|node| nodes.server(node)).join(",");
        let client = Client::connect(&servers).await.unwrap();
        client.producer().send(Message::new("t", "m")).await.unwrap();
        let mut consumer = client.consumer("g").subscribe("t").stream().await.unwrap();
        let (_, lease) = consumer.next().await.unwrap();
        nodes.stop(follower, Signal::KILL);
        // Through the follower, the message would have been taken back and delivered again.
        went_on = tokio::time::timeout(Duration::from_secs(1), consumer.next()).await.is_err();
        lease.settle(Outcome::Success);
        nodes.start(follower);
        nodes.until_whole();
        if went_on {
            break;
        }
    }
    assert!(went_on);
}

/// Go's client does not give up a request when its connection closes.
#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_stops_answers_each_classic_request_before_it_closes_the_connection() {
    let mut nodes = Nodes::with_classic_ports();
    for is_leader in [false, true] {
        nodes.until_whole();
        let node = (nodes.leader() + usize::from(!is_leader)) % 3;
        let mut client = nodes.classic(node).await;
        let topic = format!("quiet-{node}");
        client.ok(classic::send(&topic, "m", "")).await;
        let mut pull = classic::pull(&topic, 1).with("sysFlag", 6).with("subscription", "*");
        pull.opaque = 7;
        client.write(pull.clone()).await;
        client.ok(classic::send("other", "m", "")).await;

        let stopping = std::thread::spawn(move || {
            nodes.stop(node, Signal::TERM);
            nodes
        });
        // A change of leader ends the pull, and a client then sends the next.
        while let response = client.response().await
            && (response.opaque, response.code) != (pull.opaque, UNAVAILABLE)
        {
            client.write(pull.clone()).await;
        }
        nodes = stopping.join().unwrap();
        nodes.start_with_classic_port(node);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_classic_request_that_has_waited_in_vain_for_a_leader_is_refused() {
    let mut nodes = Nodes::with_classic_ports();
    let survivor = (nodes.leader() + 1) % 3;
    let mut known = nodes.classic(survivor).await;
    known.ok(classic::send("t", "m", "")).await;
    (0..3).filter(|&node| node != survivor).for_each(|node| nodes.stop(node, Signal::KILL));
    let mut clients = [known, nodes.classic(survivor).await];
    for client in &mut clients {
        client.write(classic::send("t", "m", "")).await;
    }
    for client in &mut clients {
        assert_eq!(client.response().await.code, UNAVAILABLE);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timed_lease_counts_no_failure_if_the_node_that_relayed_it_is_lost() {
    const LEASE: Duration = Duration::from_secs(10);
    let mut nodes = Nodes::with_classic_ports();
    let (leader, follower) = (nodes.leader(), (nodes.leader() + 1) % 3);
    let direct = Client::connect(&nodes.server(leader)).await.unwrap();
    nodes.run(leader, &["group", "set", "g", "--backoff", "10ms"]).text();
    for topic in ["popped", "received"] {
        direct.producer().send(Message::new(topic, "m")).await.unwrap();
    }
    let mut popper = nodes.classic(follower).await;
    let pop = classic::in_queue(POP, "popped").with("maxMsgNums", 1).with("initMode", 0);
    popper.ok(pop.with("invisibleTime", LEASE.as_millis()).with("pollTime", 10_000)).await;
    let named = |name: &str| Some(mq::Resource { name: name.into(), ..Default::default() });
    let mut receive = tonic::Request::new(mq::ReceiveMessageRequest {
        group: named("g"),
        message_queue: Some(mq::MessageQueue { topic: named("received"), ..Default::default() }),
        invisible_duration: Some(LEASE.try_into().unwrap()),
        long_polling_timeout: Some(PATIENCE.try_into().unwrap()),
        ..Default::default()
    });
    receive.metadata_mut().insert("x-mq-client-id", "simple".parse().unwrap());
    let mut simple =
        MessagingServiceClient::connect(format!("http://{}", nodes.server(follower))).await.unwrap();
    let mut responses = simple.receive_message(receive).await.unwrap().into_inner();
    while responses.message().await.unwrap().is_some() {}
    let shown = nodes.run(leader, &["group", "show", "g", "--json"]).json();
    assert_eq!([0, 1].map(|nth| shown[0]["topics"][nth]["in_flight"].as_u64()), [Some(1); 2]);
    nodes.stop(follower, Signal::KILL);

    let mut consumer = direct.consumer("g").subscribe("popped").subscribe("received").stream().await.unwrap();
    for _ in 0..2 {
        let (delivery, lease) = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap();
        assert_eq!(delivery.reconsume_times, 0, "{}", delivery.topic);
        lease.settle(Outcome::Success);
    }
}

#[test]
fn a_lone_broker_starts_no_raft_until_it_has_a_cluster_address() {
    let mut nodes = Nodes::new();
    let has_raft = |nodes: &Nodes| {
        let threads = std::fs::read_dir(format!("/proc/{}/task", nodes.children[0].as_ref().unwrap().id()));
        let mut names =
            threads.unwrap().flat_map(|it| std::fs::read_to_string(it.unwrap().path().join("comm")));
        let listens = TcpStream::connect(nodes.name(0)).is_ok();
        [names.any(|name| name == "raft\n"), listens, nodes.data(0).join("raft").exists()]
    };
    nodes.start_with(0, &[]);
    nodes.run(0, &["send", "t", "m"]).text();
    assert_eq!(has_raft(&nodes), [false; 3]);
    nodes.stop(0, Signal::TERM);
    nodes.start(0);
    nodes.run(0, &["cluster", "init"]).text();
    assert_eq!(has_raft(&nodes), [true; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_without_a_leader_closes_a_connection_only_when_it_has_refused_a_call() {
    let mut nodes = Nodes::new();
    nodes.start(0);
    let proxy = Proxy::start(nodes.server(0).parse().unwrap(), &[]).await;
    let admin = Client::connect(&proxy.address).await.unwrap().admin();
    admin.cluster_nodes().await.unwrap();

    proxy.plan.lock().is_down = true;
    admin.cluster_nodes().await.unwrap();
    admin.init_cluster().await.unwrap();
    assert_eq!(proxy.plan.lock().turned_away, 0);

    admin.topic("t").await.unwrap_err();
    assert_ne!(proxy.plan.lock().turned_away, 0);
}

#[test]
fn a_node_with_another_key_is_not_let_in() {
    let mut nodes = Nodes::new();
    (0..2).for_each(|node| nodes.start(node));
    nodes.run(0, &["send", "t", "x"]).fails_with("waits to join a cluster");
    run(reentry().args(["cluster", "key"]).arg(nodes.key()), b"").fails_with("File exists");
    std::fs::remove_file(nodes.key()).unwrap();
    run(reentry().args(["cluster", "key"]).arg(nodes.key()), b"").text();
    nodes.start(2);
    nodes.run(0, &["cluster", "init"]).text();

    until("the node with the same key has joined", || {
        nodes.run(0, &["cluster", "status", "--json"]).json().len() == 2
    });
    let status = nodes.run(2, &["cluster", "status", "--json"]).json();
    let roles = BTreeSet::from_iter(status.iter().map(|node| node["role"].as_str().unwrap()));
    assert_eq!(roles, ["outside"].into());

    // The consumer must pass over the node that is outside.
    nodes.run(0, &["send", "t", "x"]).text();
    let servers = format!("{},{}", nodes.server(0), nodes.server(2));
    let consume = ["consume", "t", "--group", "g", "--count", "1", "--server", &servers];
    assert_eq!(run(reentry().args(consume), b"").text(), "x\n");
}

#[test]
fn a_cluster_is_founded_only_where_the_data_is_and_a_node_keeps_its_address() {
    let mut nodes = Nodes::new();
    nodes.start_with(0, &[]);
    nodes.run(0, &["send", "old", "from before"]).text();
    nodes.stop(0, Signal::TERM);
    (0..3).for_each(|node| nodes.start(node));
    nodes.run(1, &["cluster", "init"]).fails_with("has data, and this node has none");
    nodes.run(0, &["cluster", "init"]).text();
    nodes.until_whole();

    let frozen = Pid::from_child(nodes.children[0].as_ref().unwrap());
    kill_process(frozen, Signal::STOP).unwrap();
    let status = run(reentry().args(["cluster", "status", "--json", "--server", &nodes.servers()]), b"");
    let status = status.json();
    assert_eq!(status[0]["role"], "unreachable");
    assert!(status[1]["last_index"].as_u64() > Some(0));

    nodes.stop(0, Signal::KILL);
    let (moved, key) = (format!("{}:7001", nodes.hosts[0]), nodes.key());
    let flags = ["--cluster-address", &moved, "--cluster-key", key.to_str().unwrap()];
    run(&mut nodes.serve(0, &flags), b"").fails_with("the address must stay the same");
}

#[test]
fn of_two_nodes_that_are_told_to_found_a_cluster_at_most_one_does() {
    let mut nodes = Nodes::new();
    (0..2).for_each(|node| nodes.start(node));
    let nodes = &nodes;
    let founded = std::thread::scope(|scope| {
        let tries = [0, 1].map(|node| scope.spawn(move || nodes.run(node, &["cluster", "init"])));
        tries.map(|it| it.join().unwrap().status.success())
    });
    assert_ne!(founded, [true, true]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_repairs_its_backlog_from_the_others_for_a_consumer_and_for_a_reader() {
    const MESSAGES: usize = 300;
    let nodes = Nodes::grown();
    let (client, leader) = (nodes.client().await, nodes.leader());
    let body_of = |number: usize| format!("<{number:04}>").repeat(2000);
    let producer = client.producer();
    for number in 0..MESSAGES {
        producer.send(Message::new("t", body_of(number)).message_group("one")).await.unwrap();
    }
    let damage = |number: usize| {
        let files = std::fs::read_dir(nodes.data(leader)).unwrap().map(|entry| entry.unwrap().path());
        let mark = format!("<{number:04}>");
        let found = files.filter(|path| path.extension().is_some_and(|it| it == "log")).find_map(|path| {
            let position = std::fs::read(&path).unwrap().windows(6).position(|it| it == mark.as_bytes())?;
            Some((path, position as u64))
        });
        let (path, position) = found.unwrap();
        std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"rotten", position).unwrap();
    };

    damage(10);
    damage(MESSAGES - 1);
    let mut consumer = client.consumer("g").subscribe("t").stream().await.unwrap();
    let mut next = 0;
    while next < MESSAGES {
        let (delivery, lease) = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap();
        assert_eq!(delivery.reconsume_times, 0);
        // A message comes again if its ack was lost with the term.
        assert!((0..=next).any(|number| delivery.body == body_of(number)));
        next += usize::from(delivery.body == body_of(next));
        lease.settle(Outcome::Success);
    }

    damage(150);
    let read = crate::read_all(&client, "t").await;
    assert!(read.iter().map(|it| it.body.clone()).eq((0..MESSAGES).map(body_of)));
}

#[test]
fn the_demo_loses_its_leader_and_gets_its_retry() {
    let mut demo = reentry();
    // The settings of the user's own broker must not reach the nodes.
    demo.args(["demo", "--cluster", "--fast"]).env("REENTRY_FLUSH", "async");
    let story = run(&mut demo, b"").text();
    for part in ["back in 3s", "is killed with SIGKILL", "delivery 2  success", "unreachable"] {
        assert!(story.contains(part), "{part:?} is missing from:\n{story}");
    }
}

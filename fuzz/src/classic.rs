//! The classic protocol's frames, and the fields and bodies of its requests.

use bytes::BytesMut;
use reentry::listeners::classic::codes::SUCCESS;
use reentry::listeners::classic::wire::{Command, put_sized};

fn encoded(command: &Command) -> Vec<u8> {
    let mut frame = Vec::new();
    command.encode(&mut frame);
    frame
}

fn decoded(bytes: &[u8]) -> Result<Vec<Command>, reentry::listeners::classic::wire::Malformed> {
    let mut buffer = BytesMut::from(bytes);
    std::iter::from_fn(|| Command::decode(&mut buffer).transpose()).collect()
}

pub fn frames() -> Vec<Vec<u8>> {
    let frame = |is_binary| {
        let mut command = Command::new(310).with("b", "t").with("i", "TAGS\u{1}付\u{2}").with_body("body");
        (command.is_binary, command.remark) = (is_binary, "é\"".into());
        encoded(&command)
    };
    vec![frame(false), frame(true)]
}

/// What is decoded is the same once it has been encoded and decoded again.
pub fn run_frame(input: &[u8]) -> bool {
    let commands = decoded(input).unwrap_or_default();
    commands
        .iter()
        .for_each(|command| assert_eq!(decoded(&encoded(command)).unwrap(), std::slice::from_ref(command)));
    !commands.is_empty()
}

pub fn requests() -> Vec<Vec<u8>> {
    let mut batch = b"320&b=t&e=0\n".to_vec();
    batch.extend([0; 16]);
    put_sized(&mut batch, 4, b"body");
    put_sized(&mut batch, 2, b"KEYS\x01k l\x02");
    let send = "310&b=t&e=0&f=0&g=1&h=0&j=0&l=2&i=TAGS\u{1}a\u{2}UNIQ_KEY\u{1}A1\u{2}DELAY\u{1}0\u{2}TRAN_MSG\u{1}no\u{2}\nm";
    let heartbeat = r#"34
{"clientID":"c","producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g","messageModel":"CLUSTERING",
"consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET","subscriptionDataSet":[{"topic":"t","subString":"a","expressionType":"TAG"}]}]}"#;
    let queue = "consumerGroup=g&topic=t&queueId=0";
    let others = [
        format!("11&{queue}&queueOffset=0&maxMsgNums=4&sysFlag=5&commitOffset=0&subscription=*|15&{queue}&commitOffset=1"),
        format!("14&{queue}|29&{queue}&timestamp=5|30&{queue}|202&{queue}|208&{queue}|222&group=g&topic=t&timestamp=1"),
        format!("200050&{queue}1&maxMsgNums=1&invisibleTime=5000&pollTime=0&initMode=0|200051&{queue}&offset=0&extraInfo=0 1 2 3 0 b 0 0"),
        "36&group=g&offset=0&delayLevel=1&maxReconsumeTimes=1|33&offset=0|12&topic=t&key=A1&maxNum=2".into(),
        "37&producerGroup=p&commitLogOffset=0&commitOrRollback=8|35&clientID=c&consumerGroup=g".into(),
        "310&b=%RETRY%g&e=0&j=1&i=RETRY_TOPIC\u{1}t\u{2}ORIGIN_MESSAGE_ID\u{1}7F00000100002A9F0000000000000000\u{2}\nm".into(),
        "41\n{\"consumerGroup\":\"g\",\"clientId\":\"c\",\"mqSet\":[{\"topic\":\"t\",\"queueId\":0}]}".into(),
        "200\n{\"groupName\":\"g\",\"retryMaxTimes\":2}|17&topic=u&readQueueNums=2&writeQueueNums=2|215&topic=u".into(),
    ];
    others
        .into_iter()
        .map(|other| format!("{send}|{heartbeat}|{other}").into_bytes())
        .chain([batch])
        .collect()
}

/// An input is requests with `|` between. Each is `code&name=value&...`, a newline, and its body.
fn request(text: &[u8]) -> Option<Command> {
    let mut lines = text.splitn(2, |&byte| byte == b'\n');
    let mut parts = str::from_utf8(lines.next()?).ok()?.split('&');
    let command =
        Command::new(parts.next()?.parse().ok()?).with_body(lines.next().unwrap_or_default().to_vec());
    Some(
        parts
            .filter_map(|part| part.split_once('='))
            .fold(command, |command, (name, value)| command.with(name, value)),
    )
}

/// Whatever they are, the broker's answers are frames.
pub fn run_requests(input: &[u8]) -> bool {
    let requests: Vec<_> = input.split(|&byte| byte == b'|').filter_map(request).take(16).collect();
    let responses =
        |bytes: &[u8]| Vec::from_iter(decoded(bytes).unwrap().into_iter().filter(Command::is_response));
    let frames: Vec<_> = requests.iter().flat_map(encoded).collect();
    let answers =
        crate::listener::exchange(|it| it.classic, &frames, |bytes| responses(bytes).len() == requests.len());
    responses(&answers).first().is_some_and(|first| first.code == SUCCESS)
}

//! A TCP proxy that harms the connections on which it sees a marked message, and counts them.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub const MARK: &str = "<<marked>>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// Close the connection instead of passing the message on.
    DropConnection,
    /// Pass the message on, and close the connection instead of passing the reply back.
    DropReply,
    /// Pass the message on, and from then on swallow all that the broker says.
    GoQuiet,
}

#[derive(Default)]
pub struct Plan {
    /// What happens to each attempt; those after the last get through.
    pub harms: Vec<Harm>,
    pub attempts: usize,
    /// Whether new connections are closed at once.
    pub is_down: bool,
    pub turned_away: usize,
}

pub struct Proxy {
    pub address: String,
    pub plan: Arc<Mutex<Plan>>,
}

impl Proxy {
    pub async fn start(broker: SocketAddr, harms: &[Harm]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let plan = Arc::new(Mutex::new(Plan { harms: harms.into(), ..Plan::default() }));
        let shared = plan.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut plan = shared.lock();
                match plan.is_down {
                    true => plan.turned_away += 1,
                    false => _ = tokio::spawn(relay(client, broker, shared.clone())),
                }
            }
        });
        Self { address, plan }
    }

    pub fn attempts(&self) -> usize {
        self.plan.lock().attempts
    }
}

async fn relay(mut client: TcpStream, broker: SocketAddr, plan: Arc<Mutex<Plan>>) -> std::io::Result<()> {
    let mut broker = TcpStream::connect(broker).await?;
    let (mut up, mut down, mut harm) = ([0; 65536], [0; 65536], None);
    loop {
        tokio::select! {
            read = client.read(&mut up) => {
                let bytes = &up[..read?];
                if bytes.windows(MARK.len()).any(|window| window == MARK.as_bytes()) {
                    let mut plan = plan.lock();
                    harm = plan.harms.get(plan.attempts).copied();
                    plan.attempts += 1;
                }
                if bytes.is_empty() || harm == Some(Harm::DropConnection) {
                    return Ok(());
                }
                broker.write_all(bytes).await?;
            }
            read = broker.read(&mut down) => match (&down[..read?], harm) {
                ([], _) => return Ok(()),
                // An HTTP/2 frame of type 0 carries data, which here can only be the reply.
                ([_, _, _, 0, ..], Some(Harm::DropReply)) => return Ok(()),
                (_, Some(Harm::GoQuiet)) => {}
                (bytes, _) => client.write_all(bytes).await?,
            },
        }
    }
}

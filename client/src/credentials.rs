//! Signs calls as RocketMQ 5's clients do, so that the secret itself is never sent.

use std::time::SystemTime;

use ring::hmac;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

/// A user's name and secret.
#[derive(Clone, Debug)]
pub struct Credentials {
    user: String,
    key: hmac::Key,
}

/// Adds a signature to each call, if there are credentials.
#[derive(Clone, Debug)]
pub(crate) struct Signer(pub Option<Credentials>);

pub(crate) type Signed = InterceptedService<Channel, Signer>;

impl Credentials {
    /// The name and secret of a user in the broker's configuration.
    pub fn new(user: impl Into<String>, secret: impl AsRef<[u8]>) -> Self {
        Self { user: user.into(), key: hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_ref()) }
    }

    pub(crate) fn fits_in_header(&self) -> bool {
        self.user.chars().all(|c| c.is_ascii_graphic())
    }
}

impl Interceptor for Signer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(Credentials { user, key }) = &self.0 {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
            let signature = hex::encode(hmac::sign(key, time.as_bytes()));
            let authorization = format!(
                "MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={signature}"
            );
            for (name, value) in [("x-mq-date-time", time), ("authorization", authorization)] {
                request.metadata_mut().insert(name, value.parse().expect("the name was checked"));
            }
        }
        Ok(request)
    }
}

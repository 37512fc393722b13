//! The flags of every command that talks to a running broker.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use clap::builder::FalseyValueParser;
use reentry_client::{Client, Credentials, DEFAULT_ADDRESS, Tls};

use super::files::cannot_read;
use super::output::Format;

#[derive(Args)]
pub struct Connection {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
    /// The broker's gRPC address, or those of a cluster's nodes with commas between
    #[arg(long, global = true, env = "REENTRY_SERVER", default_value = DEFAULT_ADDRESS, value_name = "HOST:PORT")]
    server: String,
    /// Use TLS, and trust this machine's certificate authorities
    #[arg(long, global = true, env = "REENTRY_TLS", value_parser = FalseyValueParser::new())]
    tls: bool,
    /// Use TLS, and trust the certificate in this PEM file
    #[arg(long, global = true, env = "REENTRY_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The user to call as. Its secret is read from REENTRY_SECRET
    #[arg(long, global = true, env = "REENTRY_USER", value_name = "NAME")]
    user: Option<String>,
}

impl Connection {
    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Text }
    }

    pub async fn open(&self) -> Result<Client> {
        let client = self.connect().await?;
        let Some(user) = &self.user else { return Ok(client) };
        // The secret has no flag, because other users of the machine can read a process's flags.
        let secret =
            std::env::var("REENTRY_SECRET").ok().context("--user needs its secret in REENTRY_SECRET")?;
        Ok(client.with_credentials(Credentials::new(user, secret))?)
    }

    fn tls(&self) -> Result<Option<Tls>> {
        if let Some(path) = &self.tls_ca {
            let certificate = std::fs::read(path).with_context(|| cannot_read(path))?;
            return Ok(Some(Tls::Certificate(certificate)));
        }
        Ok(self.tls.then_some(Tls::SystemRoots))
    }

    async fn connect(&self) -> Result<Client> {
        match self.tls()? {
            Some(tls) => {
                let advice = "If it is running, pass its certificate as --tls-ca: by default, self-signed.crt in its data directory.";
                Client::connect_tls(&self.server, tls).await.map_err(|error| with_advice(error, advice))
            }
            None => {
                let advice = "Start one with `reentry serve`, or name another with --server.";
                Client::connect(&self.server).await.map_err(|error| with_advice(error, advice))
            }
        }
    }
}

/// Adds advice on how to reach a broker, unless the error is a broker's own refusal.
fn with_advice(error: reentry_client::Error, advice: &str) -> anyhow::Error {
    match error.code() {
        None => anyhow!("{error}\n{advice}"),
        Some(_) => error.into(),
    }
}

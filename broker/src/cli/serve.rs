//! `reentry serve`.

use std::net::SocketAddr;

use anyhow::Result;
use reentry::{Broker, Flush};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::serve_settings::Options;
use super::{interruption, output};

pub async fn run(options: Options) -> Result<()> {
    let (mut settings, interrupted) = (options.settings()?, interruption()?);
    // The usual soft limit would allow only a thousand connections.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    loop {
        let broker = Broker::start(settings.clone()).await?;
        let flush = if settings.engine.flush == Flush::Sync { "sync" } else { "async" };
        let (at, directory) = (broker.addresses(), settings.data_dir.display());
        let named = [
            ("grpc", at.grpc),
            ("namesrv", at.namesrv),
            ("classic", at.classic),
            ("amqp", at.amqp),
            ("http", at.http),
        ];
        let listening: String =
            named.iter().filter_map(|(name, address)| Some(format!(" {name}={}", (*address)?))).collect();
        _ = output::print(format_args!("reentry ready:{listening} flush={flush} data_dir={directory}"));
        at.http.into_iter().for_each(|address| tracing::info!("the console is at http://{address}/"));
        tokio::select! {
            () = interrupted.cancelled() => tracing::info!("stopping"),
            () = broker.failed() => {}
        }
        match broker.shutdown().await {
            Err(error) if error.is_mended_by_restart() && !interrupted.is_cancelled() => {
                tracing::warn!("{error}")
            }
            stopped => return Ok(stopped?),
        }
        let port = |address: Option<SocketAddr>| address.map(|address| address.port());
        (settings.grpc_port, settings.namesrv_port, settings.amqp_port) =
            (port(at.grpc), port(at.namesrv), port(at.amqp));
        settings.http_port = port(at.http);
    }
}

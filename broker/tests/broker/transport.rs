//! TLS beside cleartext on one port, health and reflection.

use reentry::TlsFiles;
use reentry_client::Tls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_response::MessageResponse};

use crate::*;

async fn send_trusting(embedded: &Embedded, certificate: Vec<u8>) -> reentry_client::Result<()> {
    let client =
        Client::connect_tls(&embedded.broker.grpc_address().to_string(), Tls::Certificate(certificate))
            .await?;
    client.producer().send(Message::new("t", "secret")).await.map(drop).map_err(|error| error.reason)
}

#[tokio::test]
async fn the_self_signed_certificate_outlasts_a_restart() {
    let embedded = Embedded::start().await;
    let certificate = std::fs::read(embedded.directory.path().join("self-signed.crt")).unwrap();
    let embedded = embedded.restart().await;
    send_trusting(&embedded, certificate).await.unwrap();
    assert_eq!(texts(&read_all(&embedded.client, "t").await), ["secret"]);
}

#[tokio::test]
async fn the_operators_certificate_is_served_and_another_is_not_trusted() {
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let embedded = Embedded::with(|settings| {
        let files = TlsFiles {
            certificate: settings.data_dir.join("tls.crt"),
            key: settings.data_dir.join("tls.key"),
        };
        std::fs::write(&files.certificate, ours.cert.pem()).unwrap();
        std::fs::write(&files.key, ours.signing_key.serialize_pem()).unwrap();
        settings.tls = Some(files);
    })
    .await;
    send_trusting(&embedded, ours.cert.pem().into()).await.unwrap();
    let error = send_trusting(&embedded, other.cert.pem().into()).await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");

    embedded.broker.shutdown().await.unwrap();
    std::fs::write(embedded.directory.path().join("tls.key"), other.signing_key.serialize_pem()).unwrap();
    let error = Broker::start(embedded.settings).await.err().unwrap();
    assert!(error.to_string().contains("tls.crt"), "{error}");
}

#[tokio::test]
async fn nonsense_or_silence_costs_that_connection_only() {
    let embedded = Embedded::start().await;
    let connect = async || tokio::net::TcpStream::connect(embedded.broker.grpc_address()).await.unwrap();
    let _silent = connect().await;
    for nonsense in [&b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..], &[0x16; 64]] {
        let mut socket = connect().await;
        socket.write_all(nonsense).await.unwrap();
        _ = soon(socket.read_to_end(&mut Vec::new())).await;
    }
    embedded.send("t", &["m"]).await;
    assert_eq!(read_all(&embedded.client, "t").await.len(), 1);
}

#[tokio::test]
async fn health_and_reflection_answer() {
    let embedded = Embedded::start().await;
    let channel = embedded.channel().await;
    let health = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);

    let list = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let answers = ServerReflectionClient::new(channel).server_reflection_info(tokio_stream::once(list)).await;
    let answer = answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(listed)) = answer else { panic!("{answer:?}") };
    for name in ["apache.rocketmq.v2.MessagingService", "reentry.v1.Broker", "reentry.v1.Admin"] {
        assert!(listed.service.iter().any(|service| service.name == name), "{name}");
    }
}

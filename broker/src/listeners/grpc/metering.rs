//! Counts the requests and responses of every call against the budget, before any handler sees them.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream;
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use reentry_proto::rocketmq::messaging_service_server::MessagingService as _;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service as _;
use tonic::codegen::http::request::Parts;
use tonic::codegen::http::{Request, Response};
use tonic::metadata::MetadataMap;
use tonic::service::Routes;

use super::calls::sign_in;
use super::link::Link;
use super::messages::Messages;
use super::methods::{Input, Method};
use super::refusals::Reporter;
use super::streams::{attach, detach};
use super::{direct, rocketmq};
use crate::service::Service;

const STOCK_SEND: &str = "/apache.rocketmq.v2.MessagingService/SendMessage";
const STOCK_ACK: &str = "/apache.rocketmq.v2.MessagingService/AckMessage";

/// It also reports each call that fails before its first response.
#[derive(Clone)]
pub(super) struct Metering(Arc<Handlers>);

struct Handlers {
    routes: Routes,
    stock: rocketmq::Listener,
    service: Service,
}

impl Metering {
    pub fn new(routes: Routes, stock: rocketmq::Listener, service: Service) -> Self {
        Self(Arc::new(Handlers { routes, stock, service }))
    }
}

impl tonic::codegen::Service<Request<Body>> for Metering {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// The routes are always ready.
    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let handlers = self.0.clone();
        let service = &handlers.service;
        let reporter = Reporter::new(service, request.headers(), request.extensions());
        let inflow = reporter.link.inflow();
        if service.has_users()
            && !inflow.is_signed_in()
            && sign_in(service, &MetadataMap::from_headers(request.headers().clone())).is_ok()
        {
            inflow.sign_in();
        }
        Box::pin(async move {
            let answered = handlers.answer(request, &reporter.link).await;
            let response = answered.unwrap_or_else(Status::into_http);
            if let Some(status) = Status::from_header_map(response.headers()) {
                reporter.report_status(&status);
            }
            Ok(response)
        })
    }
}

impl Handlers {
    async fn answer(&self, request: Request<Body>, link: &Link) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let method = Method::at(head.uri.path());
        let messages = Messages::new(body, link.clone(), method, self.service.has_users());
        match head.uri.path() {
            STOCK_SEND => direct::answer(head, messages, link, |it| self.stock.send_message(it)).await,
            STOCK_ACK => direct::answer(head, messages, link, |it| self.stock.ack_message(it)).await,
            _ => route(self.routes.clone(), head, method, messages, link).await,
        }
    }
}

async fn route(
    mut routes: Routes,
    mut head: Parts,
    method: Method,
    messages: Messages,
    link: &Link,
) -> Result<Response<Body>, Status> {
    let (body, _claim) = match method.input {
        Input::One => {
            let (request, claim) = messages.only().await?;
            (Body::new(Full::new(request)), claim)
        }
        Input::Stream => {
            attach(&mut head.extensions, messages);
            (Body::empty(), None)
        }
        Input::Unknown => {
            let frames = stream::try_unfold(messages, async |mut messages| {
                Ok::<_, Status>(messages.next().await?.map(|request| (Frame::data(request), messages)))
            });
            (Body::new(StreamBody::new(frames)), None)
        }
    };
    let Ok(response) = routes.call(Request::from_parts(head, body)).await;
    let (head, body) = response.into_parts();
    let body = detach(&head.extensions).unwrap_or(body);
    Ok(Response::from_parts(head, Body::new(link.outflow().metered(body))))
}

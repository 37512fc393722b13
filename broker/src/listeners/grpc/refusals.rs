//! Reports what is refused on the gRPC port to the log of refusals.

use std::net::{Ipv4Addr, SocketAddr};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tonic::codegen::http::header::USER_AGENT;
use tonic::codegen::http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response};
use tonic::{Code, Status};

use crate::service::{Client, Service};

pub(super) const LANGUAGE: &str = "x-mq-language";
pub(super) const VERSION: &str = "x-mq-client-version";

// Every call looks these up, and a name that is given as text would be parsed each time.
static LANGUAGE_NAME: HeaderName = HeaderName::from_static(LANGUAGE);
static VERSION_NAME: HeaderName = HeaderName::from_static(VERSION);

/// Who made a call, as far as the log needs to know.
#[derive(Clone)]
pub(super) struct Reporter {
    service: Service,
    address: SocketAddr,
    language: Option<HeaderValue>,
    version: Option<HeaderValue>,
}

fn text(header: &Option<HeaderValue>) -> &str {
    header.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Reporter {
    pub fn new(service: &Service, headers: &HeaderMap, extensions: &Extensions) -> Self {
        Self {
            service: service.clone(),
            address: extensions.get().copied().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()),
            language: headers.get(&LANGUAGE_NAME).cloned(),
            version: headers.get(&VERSION_NAME).or_else(|| headers.get(USER_AGENT)).cloned(),
        }
    }

    pub fn of<T>(service: &Service, request: &tonic::Request<T>) -> Self {
        Self::new(service, request.metadata().as_ref(), request.extensions())
    }

    /// Reports a refusal that travels inside a successful call.
    pub fn report(&self, kind: &str, message: &str) {
        let language = text(&self.language);
        let version = text(&self.version);
        let client = Client { protocol: "grpc", address: self.address, language, version };
        self.service.refusals().note(&client, kind, message);
    }

    /// Reports the status with which a call has failed, unless that says only that one side is going.
    pub fn report_status(&self, status: &Status) {
        if !matches!(status.code(), Code::Ok | Code::Unavailable | Code::Cancelled | Code::Unknown) {
            self.report(&format!("{:?}", status.code()), status.message());
        }
    }
}

/// Reports each call that fails before its first response, also one that no handler has seen.
#[derive(Clone)]
pub(super) struct Reporting<S> {
    pub inner: S,
    pub service: Service,
}

impl<S, In, Out> tonic::codegen::Service<Request<In>> for Reporting<S>
where
    S: tonic::codegen::Service<Request<In>, Response = Response<Out>>,
    S::Future: Send + 'static,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let reporter = Reporter::new(&self.service, request.headers(), request.extensions());
        let responding = self.inner.call(request);
        Box::pin(async move {
            let response = responding.await?;
            if let Some(status) = Status::from_header_map(response.headers()) {
                reporter.report_status(&status);
            }
            Ok(response)
        })
    }
}

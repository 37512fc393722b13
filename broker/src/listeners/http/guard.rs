//! Lets in users, and keeps out pages of other sites that an operator's browser has open.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use reentry_engine::quoted;

use super::error::ApiError;
use crate::service::Service;

/// These tell a browser to run only the console's own files, and to share or cache no response.
const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Guard {
    service: Service,
    /// The names by which the broker may be reached, beside `localhost` and any address.
    hosts: Vec<String>,
}

/// A value that is not ASCII becomes a text that matches nothing.
fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// The name and password of HTTP's basic authentication, if the request has them.
pub(super) fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = header_text(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
    let (name, password) = decoded.split_once(':')?;
    Some((name.into(), password.into()))
}

/// No other site can have `localhost` or an IP address as its name.
fn is_localhost_or_address(authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
}

impl Guard {
    pub fn new(service: Service, hosts: Vec<String>) -> Self {
        Self { service, hosts }
    }

    fn is_listed(&self, authority: &str) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        self.hosts.iter().any(|host| host.eq_ignore_ascii_case(authority.host()))
    }

    /// Guards against DNS rebinding: another site points its own name at this address, and so gets the
    /// same origin. A broker with users is safe from that, because the browser has no password for that name.
    fn check_host(&self, host: &str) -> Result<(), ApiError> {
        if is_localhost_or_address(host) || self.is_listed(host) || self.service.has_users() {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            format!("to reach the broker as {}, add that name to the setting http_hosts", quoted(host)),
        ))
    }

    fn is_from_another_site(&self, headers: &HeaderMap, host: &str) -> bool {
        let fetch_site = header_text(headers, "sec-fetch-site");
        let Some(origin) = header_text(headers, "origin") else {
            // A link to the console may be followed from anywhere.
            let follows_link = header_text(headers, "sec-fetch-dest") == Some("document");
            return matches!(fetch_site, Some("cross-site" | "same-site")) && !follows_link;
        };
        let Some((_scheme, authority)) = origin.split_once("://") else { return true };
        // A proxy may have rewritten the host. The browser's word is needed too, because another port
        // of a listed name is still another site.
        let is_behind_proxy = self.is_listed(authority) && fetch_site == Some("same-origin");
        !authority.eq_ignore_ascii_case(host) && !is_behind_proxy
    }
}

/// Passes a request on, with its caller, if it comes from no other site and its user can sign in.
pub(super) async fn admit(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let headers = request.headers();
    let host = header_text(headers, "host").unwrap_or("localhost");
    guard.check_host(host)?;
    if guard.is_from_another_site(headers, host) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "a page of another site may not use the broker"));
    }
    let (name, password) = basic_credentials(headers).unwrap_or_default();
    let caller = guard.service.sign_in_with_password(&name, password.as_bytes())?;
    request.extensions_mut().insert(caller);

    let mut response = next.run(request).await;
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

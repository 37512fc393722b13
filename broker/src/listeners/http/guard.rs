//! Lets in users, and keeps out pages of other sites that an operator's browser has open.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine as _;
use reentry_engine::quoted;

use super::{Fault, Shared};

const POLICY: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

impl Shared {
    fn is_listed(&self, authority: &str) -> bool {
        let parsed = authority.parse::<Authority>();
        parsed.is_ok_and(|it| self.hosts.iter().any(|host| host.eq_ignore_ascii_case(it.host())))
    }

    /// Another site can point its own name at this address, and is then of the same origin. With
    /// users that gains it nothing, as the browser has no password for that name.
    fn check_host(&self, host: &str) -> Result<(), Fault> {
        let name =
            host.parse::<Authority>().map(|it| it.host().trim_matches(['[', ']']).to_ascii_lowercase());
        let is_own = name.is_ok_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok());
        if is_own || self.is_listed(host) || self.service.has_users() {
            return Ok(());
        }
        Err(Fault::new(
            StatusCode::FORBIDDEN,
            format!("to reach the broker as {}, add that name to the setting http_hosts", quoted(host)),
        ))
    }

    fn check_origin(&self, headers: &HeaderMap, host: &str) -> Result<(), Fault> {
        let is_foreign = match text(headers, "origin") {
            Some(origin) => !origin.split_once("://").is_some_and(|(_, from)| {
                from.eq_ignore_ascii_case(host) || self.is_behind_proxy(headers, from)
            }),
            // A link to the console may be followed from anywhere.
            None => {
                matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
                    && text(headers, "sec-fetch-dest") != Some("document")
            }
        };
        if is_foreign {
            Err(Fault::new(StatusCode::FORBIDDEN, "a page of another site may not use the broker"))
        } else {
            Ok(())
        }
    }

    /// A proxy may have rewritten the host. Another port of a listed name is still another site.
    fn is_behind_proxy(&self, headers: &HeaderMap, origin: &str) -> bool {
        self.is_listed(origin) && text(headers, "sec-fetch-site") == Some("same-origin")
    }
}

pub(super) async fn admit(
    State(shared): State<Arc<Shared>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Fault> {
    let headers = request.headers();
    let host = text(headers, "host").unwrap_or("localhost");
    shared.check_host(host).and_then(|()| shared.check_origin(headers, host))?;
    let basic = text(headers, header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let basic = basic.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    let given = basic.and_then(|(_, encoded)| {
        String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded).ok()?).ok()
    });
    let (name, password) = given.as_deref().and_then(|given| given.split_once(':')).unwrap_or_default();
    let caller = shared.service.sign_in_with_password(name, password.as_bytes())?;
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    POLICY
        .into_iter()
        .for_each(|(name, value)| _ = response.headers_mut().insert(name, HeaderValue::from_static(value)));
    Ok(response)
}

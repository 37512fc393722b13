//! The console's files and the OpenAPI document, compiled in.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),*) => {
        [$((concat!("/console/", $name), include_str!(concat!("../../../console/", $name)))),*]
    };
}

pub(super) fn routes() -> Router {
    let files = files![
        "style.css",
        "icon.svg",
        "app.js",
        "api.js",
        "chart.js",
        "dom.js",
        "format.js",
        "pages/failed.js",
        "pages/groups.js",
        "pages/jobs.js",
        "pages/message.js",
        "pages/overview.js",
        "pages/send.js",
        "pages/topics.js"
    ];
    let others =
        [("/", include_str!("../../../console/index.html")), ("/openapi.json", include_str!("openapi.json"))];
    files.into_iter().chain(others).fold(Router::new(), |routes, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("json") => "application/json",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}

//! Serves the console's files, which are compiled in, and the OpenAPI document.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use bytes::Bytes;

/// Gives the path and the text of each of these files in the console's directory.
macro_rules! files {
    ($($name:literal),*) => {
        [$((concat!("/console/", $name), include_str!(concat!("../../../console/", $name)))),*]
    };
}

pub(super) fn routes(document: String) -> Router {
    let files = files![
        "style.css",
        "icon.svg",
        "api.js",
        "app.js",
        "banners.js",
        "chart.js",
        "dom.js",
        "format.js",
        "forms.js",
        "jobs.js",
        "listing.js",
        "live.js",
        "refill.js",
        "values.js",
        "visit.js",
        "lists/actions.js",
        "lists/choice.js",
        "lists/columns.js",
        "lists/filters.js",
        "lists/freshness.js",
        "lists/job_watch.js",
        "lists/pager.js",
        "lists/reasons.js",
        "lists/tally.js",
        "lists/worklist.js",
        "pages/cluster.js",
        "pages/failed.js",
        "pages/group.js",
        "pages/group_parts.js",
        "pages/group_reset.js",
        "pages/group_rules.js",
        "pages/groups.js",
        "pages/jobs.js",
        "pages/message.js",
        "pages/overview.js",
        "pages/producers.js",
        "pages/send.js",
        "pages/topic.js",
        "pages/topic_messages.js",
        "pages/topic_parts.js",
        "pages/topic_settings.js",
        "pages/topics.js",
        "pages/withheld.js"
    ];
    let mut router = Router::new();
    for (path, text) in files {
        router = with_file(router, path, text.into());
    }
    router = with_file(router, "/", include_str!("../../../console/index.html").into());
    with_file(router, "/openapi.json", document.into())
}

fn with_file(router: Router, path: &str, contents: Bytes) -> Router {
    let content_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], contents)))
}

//! Tells our environment variables from those that Kubernetes and Docker's links set. For a Service
//! called `reentry-http` they set `REENTRY_HTTP_PORT=tcp://10.0.0.7:8082`, and several more.

const CLIENT_VARIABLES: [&str; 5] =
    ["REENTRY_SERVER", "REENTRY_TLS", "REENTRY_TLS_CA", "REENTRY_USER", "REENTRY_SECRET"];

fn is_set_by_service(name: &str) -> bool {
    let value = std::env::var(name).unwrap_or_default();
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    let names_a_port =
        name.split("_PORT_").skip(1).any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()));
    names_a_port
        || (name.ends_with("_PORT") && is_url)
        || (name.ends_with("_NAME") && value.starts_with('/'))
        || ["_SERVICE_HOST", "_SERVICE_PORT", "_ENV_"].iter().any(|part| name.contains(part))
}

/// The variable for a port's flag, unless a Service has set it.
pub fn port_variable(name: &'static str) -> Option<&'static str> {
    if is_set_by_service(name) { None } else { Some(name) }
}

/// An unknown variable is not an error, because other programs may set such names too.
pub fn warn_of_unknown_variables(serve: &clap::Command) {
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_setting =
            serve.get_arguments().any(|flag| flag.get_env().is_some_and(|known| known == &*name));
        let is_known = is_setting || CLIENT_VARIABLES.contains(&&*name) || is_set_by_service(&name);
        if name.starts_with("REENTRY_") && !is_known {
            tracing::warn!("the variable {name} is no setting, and has no effect");
        }
    }
}

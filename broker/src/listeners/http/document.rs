//! The parts of the OpenAPI document that belong to no single route.

use utoipa::ToSchema;
use utoipa::openapi::path::{Operation, Paths};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    ComponentsBuilder, Content, InfoBuilder, OpenApi, OpenApiBuilder, Ref, RefOr, Required, ResponseBuilder,
};

use super::error::ErrorBody;

/// Joins what the routers have collected into one document.
pub(super) fn to_json(parts: impl IntoIterator<Item = OpenApi>) -> String {
    let mut document = without_paths();
    for part in parts {
        document.merge(part);
    }
    for operation in operations(&mut document.paths) {
        // Any call can be refused, and every refusal has the same body.
        operation.responses.responses.insert("default".into(), Ref::from_response_name("Refusal").into());
        if let Some(RefOr::T(body)) = &mut operation.request_body {
            // A JSON body may be left out, and then counts as `{}`.
            let is_json = body.content.contains_key("application/json");
            body.required = Some(if is_json { Required::False } else { Required::True });
        }
    }
    document.to_pretty_json().expect("the document has only strings as keys")
}

pub(super) fn operations(paths: &mut Paths) -> impl Iterator<Item = &mut Operation> {
    paths
        .paths
        .values_mut()
        .flat_map(|path| [&mut path.get, &mut path.put, &mut path.post, &mut path.delete])
        .flatten()
}

fn without_paths() -> OpenApi {
    let info = InfoBuilder::new().title("Reentry").version("1").description(Some(
        "The operator's calls, sending and consuming. A broker that has users wants a name and secret.",
    ));
    let refusal = ResponseBuilder::new()
        .description("Why it was not done")
        .content("application/json", Content::new(Some(Ref::from_schema_name(ErrorBody::name()))));
    let components = ComponentsBuilder::new()
        .security_scheme("user", SecurityScheme::Http(Http::new(HttpAuthScheme::Basic)))
        .schema_from::<ErrorBody>()
        .response("Refusal", refusal);
    let as_user = SecurityRequirement::new("user", Vec::<String>::new());
    let as_anyone = SecurityRequirement::default();
    OpenApiBuilder::new()
        .info(info)
        .components(Some(components.build()))
        .security(Some([as_user, as_anyone]))
        .build()
}

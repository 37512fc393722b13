//! Topics and groups.

use axum::{Extension, Json};
use reentry_client::Start;
use reentry_proto::v1::{self, TopicType, micros};
use serde::Deserialize;
use serde_json::json;

use super::fault::{Answer, Body, Fault, NoBody, Path};
use crate::service::admin::Operator;
use crate::text::json;
use crate::text::units::{Lapse, parse_start};

pub(super) type Caller = Extension<Operator>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TopicSettings {
    queues: Option<u32>,
    r#type: Option<String>,
    max_age: Option<Lapse>,
    max_bytes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupSettings {
    backoff: Option<Vec<Lapse>>,
    max_reconsume_times: Option<u32>,
    jitter: Option<u32>,
    fifo: Option<bool>,
    paused: Option<bool>,
    amqp_retry: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    to: String,
    topic: Option<String>,
}

pub(super) async fn topics(caller: Caller) -> Answer {
    Ok(Json(caller.topics().await?.iter().map(json::topic).collect()))
}

pub(super) async fn topic(caller: Caller, Path(name): Path<String>) -> Answer {
    Ok(Json(json::topic(&caller.topic(&name).await?)))
}

pub(super) async fn set_topic(
    caller: Caller,
    Path(name): Path<String>,
    Body(settings): Body<TopicSettings>,
) -> Answer {
    let TopicSettings { queues, r#type, max_age, max_bytes } = settings;
    let topic_type = r#type.map(|name| {
        let known = TopicType::from_str_name(&format!("TOPIC_TYPE_{}", name.to_uppercase()));
        known
            .map(i32::from)
            .ok_or_else(|| Fault::invalid("type is one of any, normal, fifo, delay, transaction, lite"))
    });
    let (topic_type, max_age) = (topic_type.transpose()?, max_age.map(|age| micros(age.0)));
    Ok(Json(json::topic(
        &caller.set_topic(v1::SetTopicRequest { name, queues, topic_type, max_age, max_bytes }).await?,
    )))
}

pub(super) async fn delete_topic(caller: Caller, Path(name): Path<String>, _: Body<NoBody>) -> Answer {
    Ok(caller.delete_topic(&name).await.map(|()| Json(json!({})))?)
}

pub(super) async fn groups(caller: Caller) -> Answer {
    Ok(Json(caller.groups().await?.iter().map(json::group).collect()))
}

pub(super) async fn group(caller: Caller, Path(name): Path<String>) -> Answer {
    Ok(Json(json::group(&caller.group(&name).await?)))
}

pub(super) async fn set_group(
    caller: Caller,
    Path(name): Path<String>,
    Body(settings): Body<GroupSettings>,
) -> Answer {
    let GroupSettings { backoff, max_reconsume_times, jitter: jitter_percent, fifo, paused, amqp_retry } =
        settings;
    let backoff = backoff
        .map(|delays| v1::Backoff { delays: delays.into_iter().map(|delay| micros(delay.0)).collect() });
    let request =
        v1::SetGroupRequest { name, backoff, max_reconsume_times, jitter_percent, fifo, paused, amqp_retry };
    Ok(Json(json::group(&caller.set_group(request).await?)))
}

pub(super) async fn reset_group(
    caller: Caller,
    Path(name): Path<String>,
    Body(Reset { to, topic }): Body<Reset>,
) -> Answer {
    if topic.as_deref() == Some("") {
        return Err(Fault::invalid("topic is empty; leave it out to reset the group in all of its topics"));
    }
    let topic = topic.unwrap_or_default();
    let start = parse_start(&to).map(Start::into).map_err(Fault::invalid)?;
    Ok(Json(json::group(
        &caller.reset_group(v1::ResetGroupRequest { name, topic, start: Some(start) }).await?,
    )))
}

pub(super) async fn delete_group(caller: Caller, Path(name): Path<String>, _: Body<NoBody>) -> Answer {
    Ok(caller.delete_group(&name).await.map(|()| Json(json!({})))?)
}

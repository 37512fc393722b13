//! The settings that all nodes should share, because those of whichever node leads apply.

use std::collections::BTreeMap;
use std::fmt::Debug;

use reentry_engine::Config;

use crate::{Settings, User};

fn checksum(value: impl Debug) -> u32 {
    crc32fast::hash(format!("{value:?}").as_bytes())
}

/// Where a secret comes from makes no difference.
fn checksum_of_user(User { secret, secret_file: _, publish, consume, groups, admin, vhosts }: &User) -> u32 {
    checksum((secret, publish, consume, groups, admin, vhosts))
}

/// By the names that the settings have in the manual.
pub(super) fn checksums_of_shared(settings: &Settings) -> BTreeMap<String, u32> {
    // It names every field, so that a new one cannot be forgotten.
    let Config {
        delay_levels,
        max_reconsume_times,
        auto_create_topics,
        default_queues,
        default_topic_max_size,
        max_delay,
        retention,
        max_topics,
        max_groups,
        store,
        flush: _,
        work_per_call: _,
        fifo_rows: _,
        seal_key: _,
    } = &settings.engine;
    let users = Vec::from_iter(settings.users.iter().map(|(name, user)| (name, checksum_of_user(user))));
    let checksums = [
        ("users", checksum(users)),
        ("amqp_vhosts", checksum(&settings.amqp_vhosts)),
        ("http_hosts", checksum(&settings.http_hosts)),
        ("election_timeout", checksum(settings.cluster.as_ref().map(|own| own.election_timeout))),
        ("delay_levels", checksum(delay_levels)),
        ("max_reconsume_times", checksum(max_reconsume_times)),
        ("auto_create_topics", checksum(auto_create_topics)),
        ("default_queues", checksum(default_queues)),
        ("default_topic_max_size", checksum(default_topic_max_size)),
        ("max_delay", checksum(max_delay)),
        ("retention", checksum(retention)),
        ("max_topics", checksum(max_topics)),
        ("max_groups", checksum(max_groups)),
        ("max_disk", checksum(store.max_bytes)),
        ("segment_size", checksum(store.segment_size)),
    ];
    checksums.into_iter().map(|(name, checksum)| (name.into(), checksum)).collect()
}

//! The leader as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use foldhash::HashMap;
use reentry_store::work::Quota;

use super::parts::commits::Commits;
use super::parts::dispatch::Dispatches;
use super::parts::forgetting::Forgetting;
use super::parts::given_reasons::GivenReasons;
use super::parts::members::Members;
use super::parts::reworker::Reworker;
use super::parts::sweeper::Sweeper;
use super::parts::traffic::Traffic;
use super::parts::valve::Valve;
use super::parts::wakeups::Wakeups;
use crate::model::{Config, GroupId, IdMap, JobId, Seal, SubscriptionId, Time, TopicId};
use crate::state::{Effect, State};

/// Decides what happens, and logs it. See the [crate] for how it is driven.
///
/// It lasts for one term, which on a lone broker is from a start to the next stop. All that it keeps
/// beside its [`State`] is lost then, and clients or the next leader bring it back.
///
/// It dereferences to its state, so every question for a state can be put to it as well.
pub struct Leader {
    pub(super) state: State,
    pub(super) config: Config,

    pub(super) commits: Commits,
    pub(super) wakeups: Wakeups,
    pub(super) members: Members,
    pub(super) dispatches: Dispatches,
    pub(super) sweeper: Sweeper,
    pub(super) reworker: Reworker,
    pub(super) forgetting: Forgetting,
    pub(super) valves: HashMap<GroupId, Valve>,
    pub(super) given_reasons: GivenReasons,
    /// The limit of reconsumes that came with a group's last send-back, if its consumer had one of its own.
    pub(super) limits_of_consumers: HashMap<GroupId, u32>,
    pub(super) topic_use: IdMap<TopicId, TopicUse>,
    /// The exclusive AMQP queues, by connection.
    pub(super) exclusive_queues: BTreeSet<(u64, SubscriptionId)>,
    /// When each job may take its next step.
    pub(super) job_steps_due: BTreeMap<JobId, Time>,

    pub(super) traffic: Traffic,
    /// How many dead letters each group has made in this term.
    pub(super) deaths: HashMap<GroupId, u64>,
    pub(super) random: fastrand::Rng,
    serial: u64,
    /// Empty between records. It is kept so that a record needs no allocation.
    pub(super) effects: Vec<Effect>,
}

/// How a topic has been used in this term.
#[derive(Default)]
pub(super) struct TopicUse {
    /// The queue for the next send that has no preference.
    pub next_queue: u32,
    /// Whether a reader may keep a position of its own in it.
    pub is_read_by_offset: bool,
    /// For a hidden topic: whether a client has asked for it since the last look at whether it is needed.
    pub was_wanted: bool,
}

impl Deref for Leader {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Leader {
    /// A leader that has not begun its term.
    pub(super) fn new(state: State, config: Config) -> Self {
        // Clients see these numbers in ids and names. They must not be those that salt the log's checksums.
        let random = fastrand::Rng::with_seed(!config.store.seed);
        Self {
            state,
            config,
            commits: Commits::default(),
            wakeups: Wakeups::default(),
            members: Members::default(),
            dispatches: Dispatches::default(),
            sweeper: Sweeper::default(),
            reworker: Reworker::default(),
            forgetting: Forgetting::default(),
            valves: HashMap::default(),
            given_reasons: GivenReasons::default(),
            limits_of_consumers: HashMap::default(),
            topic_use: IdMap::default(),
            exclusive_queues: BTreeSet::new(),
            job_steps_due: BTreeMap::new(),
            traffic: Traffic::default(),
            deaths: HashMap::default(),
            random,
            serial: 0,
            effects: Vec::new(),
        }
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The work that one call may do from now on. Each loop that could run for long stops when its
    /// quota is spent, and its call says that there is more to do.
    pub fn quota(&self) -> Quota {
        Quota::of(self.config.work_per_call)
    }

    /// How many messages have passed in this term.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// A number that no other leader of this log has used or will use.
    pub(super) fn unique_number(&mut self) -> u64 {
        self.serial += 1;
        Seal::unique_number(self.state.started().epoch, self.serial)
    }
}

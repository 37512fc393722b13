//! Which long polls wait for what.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use reentry_engine::Interest;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Watchers {
    /// Each list is in order of arrival, so the poll that has waited longest looks first.
    by_interest: HashMap<Interest, BTreeMap<u64, Arc<Notify>>>,
    next_id: u64,
    waiting: usize,
}

/// One poll's wait. Dropping it withdraws its interests.
pub(super) struct Watch<'a> {
    watchers: &'a Mutex<Watchers>,
    id: u64,
    interests: Vec<Interest>,
    notify: Arc<Notify>,
}

pub(super) fn watch(watchers: &Mutex<Watchers>, interests: Vec<Interest>) -> Watch<'_> {
    let mut all = watchers.lock();
    let notify = Arc::new(Notify::new());
    all.next_id += 1;
    all.waiting += 1;
    let id = all.next_id;
    for &interest in &interests {
        all.by_interest.entry(interest).or_default().insert(id, notify.clone());
    }
    Watch { watchers, id, interests, notify }
}

impl Watchers {
    pub fn len(&self) -> usize {
        self.waiting
    }

    pub fn wake(&mut self, woken: HashSet<Interest>) {
        let lists = woken.iter().filter_map(|interest| self.by_interest.remove(interest));
        for notify in lists.flat_map(BTreeMap::into_values) {
            notify.notify_one();
        }
    }
}

impl Watch<'_> {
    pub async fn woken(&self) {
        self.notify.notified().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Watchers { by_interest, waiting, .. } = &mut *self.watchers.lock();
        *waiting -= 1;
        for interest in &self.interests {
            if by_interest
                .get_mut(interest)
                .is_some_and(|list| list.remove(&self.id).is_some() && list.is_empty())
            {
                by_interest.remove(interest);
            }
        }
    }
}

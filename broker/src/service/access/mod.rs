//! Who may do what: one model for every listener.

mod rights;

use std::collections::BTreeMap;
use std::sync::Arc;

use reentry_engine::{Leader, Refusal, Result, quoted};
use ring::hmac;

pub(super) use rights::Need;

use crate::settings::User;

const ADMINISTER_ALL: &str = "administer the whole broker";

struct Account {
    name: String,
    user: User,
    key: hmac::Key,
}

impl Account {
    fn may_not(&self, act: &str) -> reentry_engine::Error {
        Refusal::Forbidden.because(format!("the user {} may not {act}", self.name))
    }
}

/// The users. With none, everyone may do everything.
pub(super) struct Users {
    by_name: BTreeMap<String, Arc<Account>>,
    /// Checked in place of an unknown user's, so that time does not tell which names exist.
    nobody: hmac::Key,
}

/// A caller who has been let in.
#[derive(Clone)]
pub(super) struct Principal(Option<Arc<Account>>);

fn key(secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret)
}

impl Users {
    pub fn new(users: &BTreeMap<String, User>) -> Self {
        let account = |(name, user): (&String, &User)| {
            let account =
                Account { name: name.clone(), key: key(user.secret.as_bytes()), user: user.clone() };
            (name.clone(), Arc::new(account))
        };
        Self { by_name: users.iter().map(account).collect(), nobody: key(b"") }
    }

    /// The principal of every caller, if no users are configured.
    pub fn anyone(&self) -> Option<Principal> {
        self.by_name.is_empty().then_some(Principal(None))
    }

    /// Checks an HMAC-SHA1 of `signed` under the user's secret, in constant time.
    pub fn by_signature(&self, name: &str, signed: &[u8], signature: &[u8]) -> Result<Principal> {
        let account = self.by_name.get(name);
        let is_genuine = hmac::verify(account.map_or(&self.nobody, |it| &it.key), signed, signature).is_ok();
        match account {
            Some(account) if is_genuine => Ok(Principal(Some(account.clone()))),
            _ => self.anyone().ok_or_else(|| {
                Refusal::Unauthenticated.because(match name {
                    "" => "this broker has users, and the caller gave no name and secret",
                    _ => "the user's name or secret is wrong",
                })
            }),
        }
    }

    pub fn by_password(&self, name: &str, password: &[u8]) -> Result<Principal> {
        // The length is signed too, as HMAC pads a key with zeros.
        let signed = self.by_name.get(name).map_or(0, |account| account.user.secret.len()).to_le_bytes();
        self.by_signature(name, &signed, hmac::sign(&key(password), &password.len().to_le_bytes()).as_ref())
    }
}

impl Principal {
    /// Whether it may do everything, so that a need is not worth working out.
    pub fn is_anyone(&self) -> bool {
        self.0.is_none()
    }

    pub fn may_open(&self, virtual_host: &str) -> bool {
        self.0.as_ref().is_none_or(|account| match &account.user.vhosts {
            Some(hosts) => hosts.iter().any(|host| host == virtual_host),
            None => virtual_host == reentry_engine::amqp::DEFAULT_HOST,
        })
    }

    /// The user's name, which is empty on a broker without users.
    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("", |account| &account.name)
    }

    /// The name under which the engine knows this user's client. A client chooses its own id, so
    /// the id alone would let one user act as another user's client.
    pub fn member_name(&self, client_id: &str) -> String {
        reentry_engine::member_name(self.name(), client_id)
    }

    /// Checks rights within the call of the engine that uses them.
    pub fn check(&self, engine: &Leader, needs: &[Need]) -> Result<()> {
        let Some(account) = &self.0 else { return Ok(()) };
        for &need in needs {
            if !account.user.meets(engine, need) {
                let lack = match need {
                    Need::Publish(name) => format!("publish to {}", quoted(name)),
                    Need::Consume(name) => format!("consume from {}", quoted(name)),
                    Need::Use(name) => format!("publish to or consume from {}", quoted(name)),
                    Need::Group(name) => format!("consume in the group {}", quoted(name)),
                    Need::Handle(_) => "consume the topic of that receipt handle".into(),
                    Need::FailuresOf(name) => {
                        format!("see the failed messages of the group {}", quoted(name))
                    }
                    Need::Admin(name) => format!("administer {}", quoted(name)),
                    Need::Anything => "use any topic".into(),
                    Need::AdminOfAll => ADMINISTER_ALL.into(),
                };
                return Err(account.may_not(&lack));
            }
        }
        Ok(())
    }

    /// This right does not depend on the broker's state.
    pub fn check_administering_all(&self) -> Result<()> {
        match &self.0 {
            Some(account) if !account.user.administers_all() => Err(account.may_not(ADMINISTER_ALL)),
            _ => Ok(()),
        }
    }

    /// Checks a right to the topic of the message at a physical offset, if there is a message. The
    /// refusal does not name the topic, which the caller may not know of.
    pub fn check_at(&self, engine: &Leader, physical_offset: u64, need: fn(&str) -> Need) -> Result<()> {
        let Some(account) = &self.0 else { return Ok(()) };
        let Some(address) = engine.address_of_physical_offset(physical_offset) else { return Ok(()) };
        match engine.topic_for_rights(address)? {
            Some(topic) if !self.allows(engine, need(&topic)) => Err(Refusal::Forbidden.because(format!(
                "the user {} may not do that with the message at the offset {physical_offset}",
                account.name
            ))),
            _ => Ok(()),
        }
    }

    pub fn allows(&self, engine: &Leader, need: Need) -> bool {
        self.0.as_ref().is_none_or(|account| account.user.meets(engine, need))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_secret_lets_a_user_in() {
        let users = Users::new(&[("ann".into(), User { secret: "s3cret".into(), ..User::default() })].into());
        assert!(users.by_password("ann", b"s3cret").is_ok());
        for (name, password) in [("ann", "s3cret\0"), ("ann", "s3cre"), ("ann", ""), ("bob", ""), ("", "")] {
            assert!(users.by_password(name, password.as_bytes()).is_err(), "{name} {password:?}");
        }
    }
}

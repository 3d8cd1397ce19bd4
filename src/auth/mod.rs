//! Logins by password.
//!
//! A check blocks for the length of an argon2id hash, so it never runs on a broker's core. Neither
//! the answer nor its timing tells an unknown user from a wrong password.

mod password;
mod throttle;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use blake2::{Blake2b256, Digest};
use rustix::rand::{GetRandomFlags, getrandom};

pub use crate::config::User;
use crate::config::{Config, PasswordHash};
pub use password::{HashError, PASSWORD_BYTES_MAX, hash_password, verify_password};
use throttle::Throttle;

/// Checks passwords and slows down guessing. One serves the whole broker, across reloads.
///
/// Each check in progress holds the hash's memory (19MiB by default): bound the calling threads.
pub struct Authenticator {
    throttle: Throttle,
    /// Random, so that a fingerprint is of no use outside this process.
    key: [u8; 32],
    /// By user, the fingerprint of the password that last passed argon2.
    verified: Mutex<HashMap<String, [u8; 32]>>,
}

/// A failed login. The caller waits for `delay` before it answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("wrong user name or password")]
pub struct Refusal {
    pub delay: Duration,
}

impl Authenticator {
    pub fn new() -> Self {
        let mut key = [0; 32];
        let filled = rustix::io::retry_on_intr(|| getrandom(&mut key, GetRandomFlags::empty()));
        assert_eq!(filled, Ok(key.len()), "the kernel gives no random bytes");
        Self { throttle: Throttle::default(), key, verified: Mutex::default() }
    }

    /// While a delay runs for this peer and name, every password is refused unseen, the right one
    /// too. Otherwise a guesser would open more connections and not wait for the refusals.
    pub fn check(
        &self,
        config: &Config,
        name: &str,
        password: &[u8],
        peer: IpAddr,
    ) -> Result<Arc<User>, Refusal> {
        self.throttle.attempt(peer, name, Instant::now, || {
            self.identify(config, name, password, verify_password)
        })
    }

    fn identify(
        &self,
        config: &Config,
        name: &str,
        password: &[u8],
        verify: impl Fn(&PasswordHash, &[u8]) -> bool,
    ) -> Option<Arc<User>> {
        let user = config.user(name);
        let own_hash = user.as_ref().and_then(|user| user.password_hash.as_ref());
        // A name without a hash does the same work on someone else's, and fails whatever comes out.
        let hash = own_hash.or_else(|| config.users().find_map(|u| u.password_hash.as_ref()))?;
        let fingerprint = self.fingerprint(hash, password);
        let is_remembered = lock(&self.verified).get(name) == Some(&fingerprint);
        if own_hash.is_some() && is_remembered {
            return user;
        }
        if !std::hint::black_box(verify(hash, password)) || own_hash.is_none() {
            return None;
        }
        lock(&self.verified).insert(name.to_owned(), fingerprint);
        user
    }

    /// It includes the stored hash, so it stops matching when the user's hash changes. Comparing
    /// two in variable time is safe: without the key, nobody can steer their bytes.
    fn fingerprint(&self, hash: &PasswordHash, password: &[u8]) -> [u8; 32] {
        let parts = [&self.key, hash.as_str().as_bytes(), b"\0", password];
        parts.iter().fold(Blake2b256::new(), Digest::chain_update).finalize().into()
    }
}

impl Default for Authenticator {
    fn default() -> Self {
        Self::new()
    }
}

/// No update under these locks can be left half done, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::net::Ipv4Addr;
    use std::thread;

    use super::*;

    const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    fn config(password: &str) -> Config {
        let hash = hash_password(password.as_bytes()).unwrap();
        let text =
            format!("user = [{{ name = 'shop', password_hash = '{hash}' }}, {{ name = 'till' }}]");
        Config::parse(&text).unwrap()
    }

    /// Whether the login passes, and how many slow hashes it took.
    fn login(auth: &Authenticator, config: &Config, name: &str, password: &str) -> (bool, u32) {
        let hashes = Cell::new(0);
        let user = auth.identify(config, name, password.as_bytes(), |hash, password| {
            hashes.set(hashes.get() + 1);
            verify_password(hash, password)
        });
        (user.is_some(), hashes.get())
    }

    #[test]
    fn right_password_is_hashed_once_and_a_wrong_one_every_time() {
        let (auth, config) = (Authenticator::new(), config("right"));
        assert_eq!(login(&auth, &config, "shop", "right"), (true, 1));
        assert_eq!(login(&auth, &config, "shop", "wrong"), (false, 1));
        assert_eq!(login(&auth, &config, "shop", "wrong"), (false, 1));
        assert_eq!(login(&auth, &config, "shop", "right"), (true, 0));
    }

    #[test]
    fn name_without_a_hash_costs_one_and_fails_with_anothers_password() {
        let (auth, config) = (Authenticator::new(), config("right"));
        assert_eq!(login(&auth, &config, "shop", "right"), (true, 1));
        for (name, password) in [("nobody", "right"), ("till", "right"), ("till", "")] {
            assert_eq!(login(&auth, &config, name, password), (false, 1));
        }
    }

    #[test]
    fn remembered_password_ends_with_its_hash_or_its_user() {
        let auth = Authenticator::new();
        assert!(auth.check(&config("old"), "shop", b"old", PEER).is_ok());
        assert!(auth.check(&Config::default(), "shop", b"old", PEER).is_err());
        let changed = config("new");
        assert!(auth.check(&changed, "shop", b"old", PEER).is_err());
        assert_eq!(auth.check(&changed, "shop", b"new", PEER).unwrap().name, "shop");
    }

    #[test]
    fn parallel_logins_with_the_right_password_all_pass() {
        let (auth, config) = (Authenticator::new(), config("right"));
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| auth.check(&config, "shop", b"right", PEER).unwrap());
            }
        });
    }
}

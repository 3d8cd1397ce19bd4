//! What the two ends say to each other in the SASL layer (section 5.3).

use std::fmt;

/// A client's choice of mechanism, and its first response.
#[derive(Clone, PartialEq, Eq)]
pub struct SaslInit {
    pub mechanism: String,
    pub response: Vec<u8>,
}

/// How authentication ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaslCode {
    Ok,
    /// The credentials are wrong.
    Auth,
    Sys,
    SysPerm,
    /// The server cannot tell just now, and clients may try again.
    SysTemp,
}

impl SaslInit {
    pub const ANONYMOUS: &str = "ANONYMOUS";
    pub const PLAIN: &str = "PLAIN";

    pub fn anonymous() -> Self {
        Self { mechanism: Self::ANONYMOUS.into(), response: Vec::new() }
    }

    pub fn plain(user: &str, password: &str) -> Self {
        Self { mechanism: Self::PLAIN.into(), response: format!("\0{user}\0{password}").into() }
    }

    /// The user and password of a well-formed PLAIN response (RFC 4616) that does not ask to act
    /// as someone else.
    pub fn credentials(&self) -> Option<(&str, &str)> {
        let mut parts = str::from_utf8(&self.response).ok()?.splitn(3, '\0');
        let (acting_as, user, password) = (parts.next()?, parts.next()?, parts.next()?);
        (self.mechanism == Self::PLAIN && (acting_as.is_empty() || acting_as == user))
            .then_some((user, password))
    }
}

/// Leaves out the response, which holds a password.
impl fmt::Debug for SaslInit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SaslInit").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

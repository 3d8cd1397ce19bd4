//! Salted argon2id hashes in PHC form, at the `argon2` crate's default cost.

use argon2::Argon2;
use argon2::password_hash::{self, PasswordHasher, PasswordVerifier};

use crate::config::PasswordHash;

pub const PASSWORD_BYTES_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum HashError {
    #[error("the password is empty")]
    Empty,
    #[error("the password is longer than {PASSWORD_BYTES_MAX} bytes")]
    TooLong,
    #[error("the password has a NUL byte, which SASL PLAIN cannot carry; is it UTF-16?")]
    Nul,
    #[error("cannot hash the password: {0}")]
    Failed(password_hash::Error),
}

/// The text for a user's `password_hash`, with a fresh salt.
pub fn hash_password(password: &[u8]) -> Result<String, HashError> {
    match password.len() {
        0 => Err(HashError::Empty),
        bytes if bytes > PASSWORD_BYTES_MAX => Err(HashError::TooLong),
        _ if password.contains(&0) => Err(HashError::Nul),
        _ => Ok(Argon2::default().hash_password(password).map_err(HashError::Failed)?.to_string()),
    }
}

/// Takes the time and memory that `hash` names, whatever the password: the throttle counts on
/// every failure being slow.
pub fn verify_password(hash: &PasswordHash, password: &[u8]) -> bool {
    Argon2::default().verify_password(password, hash.as_str()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_is_salted_and_verifies_its_password_only() {
        let text = hash_password("caffè".as_bytes()).unwrap();
        assert!(text.starts_with("$argon2id$v=19$m=19456,t=2,p=1$"), "{text}");
        assert_ne!(text, hash_password("caffè".as_bytes()).unwrap());
        let hash = text.parse().unwrap();
        assert!(verify_password(&hash, "caffè".as_bytes()));
        assert!(!verify_password(&hash, b"caffe"));
    }

    #[test]
    fn overlong_password_gets_no_quick_answer() {
        let password = [b'a'; PASSWORD_BYTES_MAX + 1];
        let hash = Argon2::default().hash_password(&password).unwrap().to_string();
        assert!(verify_password(&hash.parse().unwrap(), &password));
    }

    #[test]
    fn unusable_password_is_not_hashed() {
        assert!(matches!(hash_password(b""), Err(HashError::Empty)));
        assert!(matches!(hash_password(b"a\0"), Err(HashError::Nul)));
        assert!(matches!(hash_password(&[b'a'; 1025]), Err(HashError::TooLong)));
    }
}

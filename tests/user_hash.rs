//! `postino user hash`, run as a script would run it.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use postino::auth::verify_password;

fn hash(input: &str) -> Output {
    let mut child = (Command::new(env!("CARGO_BIN_EXE_postino")).args(["user", "hash"]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn one_line_ending_is_not_part_of_the_password() {
    let cases = [("pw", "pw"), (" pw \n", " pw "), ("\u{feff}pw\r\n", "pw"), ("pw\n\n", "pw\n")];
    for (input, password) in cases {
        let output = hash(input);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        let hash = String::from_utf8(output.stdout).unwrap().parse().unwrap();
        assert!(verify_password(&hash, password.as_bytes()), "{input:?}");
    }
}

#[test]
fn empty_or_overlong_password_is_refused() {
    for (input, cause) in [("", "empty"), ("\r\n", "empty"), (&"x".repeat(3000), "longer than")] {
        let output = hash(input);
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

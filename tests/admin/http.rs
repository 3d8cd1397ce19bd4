//! A bare HTTP client, which sends any header that a test gives it.

use std::io::{Read, Write};
use std::net::TcpStream;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::{Broker, PATIENCE, wait_for};

pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.body))
    }

    /// Expects this status and an error that has `cause` in it.
    #[track_caller]
    pub fn refused(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{}", self.body);
        assert!(self.json()["error"].as_str().unwrap().contains(cause), "{}", self.body);
    }
}

pub fn escape(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Each `request` is a method and a path, as in `GET /healthz`.
impl Broker {
    pub fn request(&self, request: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let address = self.address_of("http");
        let (host, length) = (address.to_string(), body.len().to_string());
        let usual = [
            ("host", host.as_str()),
            ("connection", "close"),
            ("content-type", "application/json"),
            ("content-length", &length),
        ];
        let usual = usual.iter().filter(|it| headers.iter().all(|given| given.0 != it.0));
        let lines: String =
            usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        // The broker may answer and hang up before it has read a body that it refuses.
        let _ = socket.write_all(format!("{request} HTTP/1.1\r\n{lines}\r\n{body}").as_bytes());
        let mut answer = String::new();
        let _ = socket.read_to_string(&mut answer);
        let (head, body) = answer.split_once("\r\n\r\n").expect("an answer");
        Answer {
            status: head[9..12].parse().unwrap(),
            head: head.to_lowercase(),
            body: body.into(),
        }
    }

    pub fn ask(&self, request: &str, body: Value) -> Answer {
        self.request(request, &[], &if body.is_null() { String::new() } else { body.to_string() })
    }

    /// Expects success.
    #[track_caller]
    pub fn call(&self, request: &str, body: Value) -> Value {
        let answer = self.ask(request, body);
        assert!(
            (200..300).contains(&answer.status),
            "{request}: {} {}",
            answer.status,
            answer.body
        );
        if answer.body.is_empty() { Value::Null } else { answer.json() }
    }

    #[track_caller]
    pub fn run(&self, request: &str) -> Value {
        self.call(request, Value::Null)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.run(&format!("GET /api/{path}"))
    }

    #[track_caller]
    pub fn send(&self, to: &str, message: Value) -> Value {
        self.call("POST /api/messages", json!({ "to": to, "message": message }))
    }

    #[track_caller]
    pub fn depth(&self, queue: &str) -> u64 {
        self.get(&format!("queue?name={}", escape(queue)))["depth"].as_u64().unwrap()
    }

    /// The bodies of a queue's messages, oldest first.
    pub fn bodies(&self, queue: &str) -> Vec<Value> {
        column(&self.get(&format!("queue/messages?name={}&limit=1000", escape(queue))), "body")
    }

    pub fn wait_until(&self, path: &str, pointer: &str, value: impl Into<Value>) {
        let (request, value) = (format!("GET /api/{path}"), value.into());
        wait_for(&format!("{pointer} of {path} to be {value}"), || {
            (self.ask(&request, Value::Null).json().pointer(pointer) == Some(&value)).then_some(())
        });
    }

    /// Adds `count` messages whose property `user` cycles through u0 to u3.
    pub fn load(&self, queue: &str, count: u64) {
        let arguments = [
            "--consumers=0",
            "--users=4",
            "--size=16",
            "--address",
            queue,
            "-n",
            &count.to_string(),
        ];
        let output = self.command(crate::support::BENCH, &arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

/// One field of each of a page's items.
pub fn column(page: &Value, field: &str) -> Vec<Value> {
    page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A `[[user]]` who may send and receive everywhere.
pub fn user(name: &str, password: &str, admin: bool) -> String {
    let hash = postino::auth::hash_password(password.as_bytes()).unwrap();
    format!(
        "[[user]]\nname = '{name}'\npassword_hash = '{hash}'\nadmin = {admin}\nsend = '#'\nreceive = '#'\n"
    )
}

//! The client of the admin API. A password in the URL goes into the login and nowhere else.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::Url;

use super::{Code, Failure, Outcome, print};
use crate::client::Tls;

/// A little more than the broker allows a request.
const TIMEOUT: Duration = Duration::from_secs(35);
const ANSWER_BYTES_MAX: u64 = 1 << 30;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The broker's admin port, as http[s]://[USER:PASSWORD@]HOST:PORT
    // Not parsed by clap, whose errors would repeat the password.
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "POSTINO_ADMIN_URL",
        hide_env_values = true
    )]
    #[arg(default_value = "http://127.0.0.1:8161")]
    admin_url: String,
    /// The authorities to trust for https://, as PEM [default: the system's]
    #[arg(long, global = true, env = "POSTINO_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

pub(super) struct Api {
    pub json: bool,
    agent: ureq::Agent,
    /// Without credentials.
    base: Url,
    login: Option<String>,
}

pub(super) type Query<'a> = [(&'a str, &'a str)];

impl Api {
    pub fn new(options: &Options) -> Outcome<Self> {
        let usage = "--admin-url must be http[s]://[USER:PASSWORD@]HOST:PORT, \
                     with any of / ? # % in the password percent-encoded";
        let mut base = (Url::parse(&options.admin_url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .filter(|url| url.path() == "/" && url.query().or(url.fragment()).is_none())
            .ok_or_else(|| Failure(Code::Usage, usage.into()))?;
        let login = base.password().map(|password| {
            let pair: Vec<_> =
                percent_decode_str(&format!("{}:{password}", base.username())).collect();
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        let _ = (base.set_username(""), base.set_password(None));
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(TIMEOUT));
        if base.scheme() == "https" {
            config = config.tls_config(tls_config(options.ca_file.as_deref())?);
        }
        Ok(Self { json: options.json, agent: config.build().into(), base, login })
    }

    pub fn get(&self, path: &str, query: &Query) -> Outcome<Value> {
        self.call(Method::GET, path, query, &Value::Null)
    }

    /// `path` follows `/api/`. Null stands for no body, in the request and in the answer.
    pub fn call(&self, method: Method, path: &str, query: &Query, body: &Value) -> Outcome<Value> {
        let mut url = self.base.clone();
        url.set_path(&format!("/api/{path}"));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(login) = &self.login {
            request = request.header("authorization", login);
        }
        let unreachable = |error: ureq::Error| {
            let cause = format!("no answer from the admin port at {}: {error}", self.base);
            Failure(Code::Unreachable, cause)
        };
        let sent = match body {
            Value::Null => request.body(()).map(|request| self.agent.run(request)),
            body => (request.header("content-type", "application/json").body(body.to_string()))
                .map(|request| self.agent.run(request)),
        };
        let mut response = sent.map_err(ureq::Error::from).flatten().map_err(unreachable)?;
        let bytes = response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
        let answer = serde_json::from_slice::<Value>(&bytes.map_err(unreachable)?);
        let status = response.status().as_u16();
        let cause = match (status, answer) {
            (204, _) => return Ok(Value::Null),
            (200..300, Ok(answer)) if answer.is_object() => return Ok(answer),
            (_, Ok(answer)) if answer["error"].is_string() => print::text(&answer["error"]),
            _ => {
                let cause = format!("{} answered {status}, and not as postino would", self.base);
                return Err(Failure(Code::Other, cause));
            }
        };
        Err(match status {
            401 => {
                Failure(Code::Denied, format!("{cause}; put USER:PASSWORD@ in POSTINO_ADMIN_URL"))
            }
            403 => Failure(Code::Denied, cause),
            404 => Failure(Code::NotFound, cause),
            _ => Failure(Code::Other, cause),
        })
    }
}

fn tls_config(ca_file: Option<&Path>) -> io::Result<TlsConfig> {
    // This also says what is wrong with a file that holds no certificates.
    let checked = Tls { ca_file: ca_file.map(Into::into), identity: None }.config()?;
    let roots = match ca_file {
        Some(_) => rustls_native_certs::load_certs_from_paths(ca_file, None),
        None => rustls_native_certs::load_native_certs(),
    };
    let roots = roots.certs.iter().map(|root| Certificate::from_der(root).to_owned());
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(checked.crypto_provider().clone())
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .build())
}

//! The admin port: the HTTP API, metrics and the console, on a thread of their own.
//!
//! It reaches a core only through [`Broker::ask`], for about a millisecond at a time. A request
//! that changes something is answered once the change is synced. `openapi.json` describes the API.

mod api;
mod census;
mod connections;
mod console;
mod cores;
mod destinations;
mod error;
mod explain;
mod guard;
mod jobs;
mod messages;
mod metrics;
mod overview;
mod page;
mod routes;
mod server;
mod subscriptions;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

pub use self::routes::{RulesError, rules};
use crate::config::{Config, Settings};
use crate::runtime::{Broker, Tls, bind};

/// A running admin port. Its thread ends only with the process.
pub struct Admin {
    state: Arc<State>,
}

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("cannot listen on {0}: {1}; pass another --admin-listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot start the admin port: {0}")]
    Start(#[from] io::Error),
}

/// What all requests share.
struct State {
    broker: Arc<Broker>,
    settings: Settings,
    started: Instant,
    census: census::Cache,
    jobs: jobs::Jobs,
    /// Held from reading the rules in force to replacing them.
    rules_lock: tokio::sync::Mutex<()>,
}

/// How a handler gets the [`State`].
type App = axum::extract::State<Arc<State>>;

impl Admin {
    pub fn start(broker: Arc<Broker>, settings: &Settings) -> Result<Self, AdminError> {
        let address = settings.admin_listen;
        let listener = bind(address).map_err(|error| AdminError::Listen(address, error))?;
        let address = listener.local_addr()?;
        let state = Arc::new(State {
            broker,
            settings: settings.clone(),
            started: Instant::now(),
            census: census::Cache::default(),
            jobs: jobs::Jobs::default(),
            rules_lock: tokio::sync::Mutex::new(()),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let secure = settings.tls.as_ref().is_some_and(|tls| tls.admin);
        let tls = state.broker.tls.as_ref().filter(|_| secure).map(Tls::acceptor);
        let scheme = if tls.is_some() { "https" } else { "http" };
        let serve = server::serve(listener, tls, state.clone());
        std::thread::Builder::new().name("admin".into()).spawn(move || runtime.block_on(serve))?;
        tracing::info!("admin listening on {scheme}://{address}");
        Ok(Self { state })
    }

    /// Puts a new configuration in force, with the routes made through the API. After an error the
    /// running one stays.
    pub async fn reload(&self, config: Config) -> Result<(), RulesError> {
        self.state.settings.check_exposure(&config)?;
        routes::reload(&self.state, config).await
    }
}

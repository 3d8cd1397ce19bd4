//! Bridges: each takes messages from one broker and forwards them to another.
//!
//! They share one thread, off the shards, and are AMQP clients at both ends, this broker included.
//! A message is settled at its source only after its target has accepted it.

mod ends;
mod mark;
mod relay;
mod retry;

use std::io;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use crate::config::BridgeConfig;
use crate::runtime::{BridgeEntry, BridgeStatus, Broker};

/// The handle of the bridges' thread. Their status is in [`Broker::bridges`].
pub struct Bridges {
    orders: mpsc::UnboundedSender<Order>,
}

enum Order {
    Reload,
    /// The sender is dropped once all have stopped.
    Stop(oneshot::Sender<()>),
}

struct Running {
    config: BridgeConfig,
    entry: BridgeEntry,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Bridges {
    /// Starts the bridges of the rules now in force.
    pub fn start(broker: &Arc<Broker>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (broker, (orders, inbox)) = (broker.clone(), mpsc::unbounded_channel());
        let thread = std::thread::Builder::new().name("bridges".into());
        thread.spawn(move || runtime.block_on(supervise(broker, inbox)))?;
        Ok(Self { orders })
    }

    /// Follows [`Broker::set_rules`]. A bridge whose settings are unchanged keeps running.
    pub fn reload(&self) {
        // This fails only after `stop`.
        let _ = self.orders.send(Order::Reload);
    }

    /// Closes the bridges' connections in order, so that no source counts a failed delivery.
    pub async fn stop(&self) {
        let (done, stopped) = oneshot::channel();
        let _ = self.orders.send(Order::Stop(done));
        let _ = stopped.await;
    }
}

async fn supervise(broker: Arc<Broker>, mut orders: mpsc::UnboundedReceiver<Order>) {
    let mut running = Vec::new();
    loop {
        let config = broker.shared.rules().config;
        let place = |bridge: &Running| config.bridges.iter().position(|it| *it == bridge.config);
        // A changed bridge lets go of its subscription before its successor asks for it.
        stop_all(running.extract_if(.., |bridge| place(bridge).is_none()).collect()).await;
        for wanted in &config.bridges {
            if !running.iter().any(|bridge| bridge.config == *wanted) {
                running.push(Running::start(&broker, wanted.clone()));
            }
        }
        running.sort_by_cached_key(place);
        broker.bridges.replace(running.iter().map(|bridge| bridge.entry.clone()).collect());
        match orders.recv().await {
            Some(Order::Reload) => {}
            Some(Order::Stop(_done)) => return stop_all(running).await,
            None => return stop_all(running).await,
        }
    }
}

async fn stop_all(bridges: Vec<Running>) {
    for bridge in &bridges {
        bridge.stop.send_replace(true);
    }
    for bridge in bridges {
        // A task that panics ends the process.
        let _ = bridge.task.await;
    }
}

impl Running {
    fn start(broker: &Arc<Broker>, config: BridgeConfig) -> Self {
        let entry = BridgeEntry::new(BridgeStatus {
            name: config.name.clone(),
            from: config.from.clone(),
            from_url: config.from_url.as_ref().map(ToString::to_string),
            to: config.to.clone(),
            to_url: config.to_url.as_ref().map(ToString::to_string),
            selector: config.selector.clone(),
            ..BridgeStatus::default()
        });
        let (stop, stopped) = watch::channel(false);
        let ends = ends::Ends::new(broker.clone(), config.clone());
        let task = tokio::spawn(retry::run(ends, entry.clone(), stopped));
        Self { config, entry, stop, task }
    }
}

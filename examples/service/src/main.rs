//! Serves three tenants on two threads. Run it with `TICKSCOPE_DIR=profiles`, and then `tickscope report` the file with
//! `--by label --key tenant`, or with `--key span`.

use std::hint::black_box;

use tickscope::{LabelLayer, Labels, Session};
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

async fn compute(rounds: u64) {
    for _ in 0..100 {
        for round in 0..rounds {
            black_box(round);
        }
        tokio::task::yield_now().await;
    }
}

async fn handle(weight: u64) {
    compute(weight * 10_000).instrument(info_span!("parse")).await;
    compute(weight * 30_000).instrument(info_span!("render")).await;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _session = Session::from_env()?;
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(LabelLayer::new()))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let tasks = [("acme", 64), ("bolt", 7), ("zenith", 29)]
        .map(|(tenant, weight)| runtime.spawn(Labels::new([("tenant", tenant)]).attach(handle(weight))));
    for task in tasks {
        runtime.block_on(task)?;
    }
    Ok(())
}

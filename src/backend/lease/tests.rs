//! The lease pool's promises, under many orders of events on a paused clock.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use proptest::prelude::*;
use tokio::time::{sleep, timeout};

use super::*;
use crate::backend::double::Double;
use crate::config::Config;

/// One statement of a client. Times are in milliseconds.
#[derive(Clone, Debug)]
struct Step {
    after: u64,
    /// The client leaves if it has no lease by then.
    patience: Option<u64>,
    runs_for: u64,
    leaves_state: bool,
}

fn step() -> impl Strategy<Value = Step> {
    (0..400_u64, prop::option::weighted(0.3, 0..400_u64), 0..300_u64, prop::bool::weighted(0.2))
        .prop_map(|(after, patience, runs_for, leaves_state)| Step { after, patience, runs_for, leaves_state })
}

#[derive(Default)]
struct History {
    asked: usize,
    /// The number under which each had asked, in the order that they got their turns.
    served: Vec<usize>,
    /// Whom each backend session has served. None once it holds state.
    owners: HashMap<Option<String>, Option<TenantId>>,
}

async fn client(tenancy: Tenancy, steps: Vec<Step>, history: &Mutex<History>) {
    for Step { after, patience, runs_for, leaves_state } in steps {
        sleep(Duration::from_millis(after)).await;
        let lease = async {
            let number = {
                let mut history = history.lock();
                history.asked += 1;
                history.asked
            };
            let turn = tenancy.wait_for_turn().await.expect("no wait times out");
            history.lock().served.push(number);
            tenancy.lease(turn, &Namespace::default()).await.expect("there is room for whoever has a turn")
        };
        let Ok(mut lease) = timeout(patience.map_or(Duration::MAX, Duration::from_millis), lease).await else {
            continue;
        };
        let id = lease.connection().namespace(&Context::trusted()).await.unwrap().catalog;
        let earlier = history.lock().owners.insert(id, (!leaves_state).then_some(tenancy.tenant));
        assert!(earlier.is_none_or(|owner| owner == Some(tenancy.tenant)), "a backend session crossed over");
        sleep(Duration::from_millis(runs_for)).await;
        if !leaves_state {
            tenancy.give_back(lease);
        }
    }
}

async fn run(settings: String, max_sessions: usize, clients: Vec<Vec<Step>>) {
    let text = format!("[backends.b]\nkind = 'flight'\nurls = ['grpc://never.invalid:1']\n{settings}");
    let config = &Config::parse(&text, None).unwrap().backends["b"];
    let engine = Arc::new(Double { close_takes: Duration::from_millis(200), ..Double::default() });
    let (held, tasks, history) = (Gauge::default(), TaskTracker::new(), Mutex::default());
    let leases = Leases::new("b", config, engine.clone(), held.clone(), tasks.clone());
    let tenancy = |session: u128| leases.tenancy(session % 3, session, &config.account);
    join_all(clients.into_iter().zip(0..).map(|(steps, session)| client(tenancy(session), steps, &history))).await;

    assert_eq!(leases.counts().idle, 0, "a tenant's idle sessions go with it");
    leases.close_idle(true);
    tasks.close();
    tasks.wait().await;
    assert!(engine.peak.load(Relaxed) <= max_sessions);
    assert_eq!((engine.sessions.get(), held.get(), leases.counts().waiters), (0, 0, 0));
    assert_eq!([&leases.turns, &leases.places].map(|permits| permits.available_permits()), [max_sessions; 2]);
    // Those that are woken in the same instant may be polled in any order, and there are at most that many.
    let served = &history.lock().served;
    for (index, number) in served.iter().enumerate() {
        assert!(served[..index].iter().filter(|earlier| *earlier > number).count() < max_sessions, "{served:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn sessions_are_bounded_shared_in_order_and_never_cross_tenants(
        max_sessions in 1..5_usize,
        spares in 0..3_usize,
        pooling in prop::sample::select(&["session", "statement"][..]),
        clients in prop::collection::vec(prop::collection::vec(step(), 1..6), 1..12),
    ) {
        let settings = format!("max_sessions = {max_sessions}\nspare_sessions = {spares}\npooling = '{pooling}'");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(run(settings, max_sessions, clients));
    }
}

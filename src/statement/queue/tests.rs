//! The queue against a recount, in more orders of events than real clients could be driven through.

use std::collections::BTreeMap;
use std::task::Poll;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio_util::task::TaskTracker;

use super::*;
use crate::backend::Backend;
use crate::backend::double::Double;
use crate::config::Config;
use crate::gauge::Held;

const BACKEND_LIMIT: usize = 3;
const USER_LIMIT: usize = 2;
const USER_QUEUED: usize = 4;

/// Three users, each on two backends.
fn accesses() -> (Directory, Vec<Access>) {
    let backends = ["a", "b"].map(|name| {
        format!("backends.{name} = {{ kind = 'duckdb', path = ':memory:', max_running = {BACKEND_LIMIT} }}\n")
    });
    let users =
        ["ana", "bob", "cyd"].map(|name| format!("users.{name} = {{ password = 'x', backends = ['a', 'b'] }}\n"));
    let limits = format!("limits = {{ max_user_running = {USER_LIMIT}, max_user_queued = {USER_QUEUED} }}");
    let config = Config::parse(&(backends.concat() + &users.concat() + &limits), None).unwrap();
    let backends = config.backends.iter().map(|(name, own)| {
        let backend = Backend::new(name, own, Arc::new(Double::default()), None, &Held::default(), &TaskTracker::new());
        (name.clone(), Arc::new(backend))
    });
    let backends: BTreeMap<_, _> = backends.collect();
    let directory = Directory::new(config, backends, None);
    let access = |user: &String, backend| directory.access(&directory.users[user], Some(backend)).unwrap();
    let accesses = directory.config.users.keys().flat_map(|user| [access(user, "a"), access(user, "b")]).collect();
    (directory, accesses)
}

enum Statement<'a> {
    Waiting(LocalBoxFuture<'a, Result<Place>>),
    Running(Place),
}

async fn check(events: Vec<(u8, usize)>) {
    let ((directory, accesses), queue, queued) = (accesses(), Queue::default(), AtomicBool::default());
    let mut statements: Vec<(&Access, Statement)> = Vec::new();
    for (event, pick) in events {
        let access = &accesses[pick % accesses.len()];
        match event {
            0..5 => {
                let entering = queue.enter(access, event > 0, &directory.config.limits, &queued);
                statements.push((access, Statement::Waiting(tokio::task::unconstrained(entering).boxed_local())));
            }
            5 => statements.push((access, Statement::Running(queue.resume(access)))),
            6 => queue.set_paused(access.backend.id, pick < 20),
            // Two at once, since the second may have been woken and not know it yet.
            _ => (0..event - 6)
                .for_each(|_| drop((!statements.is_empty()).then(|| statements.remove(pick % statements.len())))),
        }
        for (access, statement) in std::mem::take(&mut statements) {
            let statement = match statement {
                Statement::Waiting(mut entering) => match futures::poll!(&mut entering) {
                    Poll::Pending => Statement::Waiting(entering),
                    Poll::Ready(Ok(place)) => Statement::Running(place),
                    Poll::Ready(Err(Error::Busy(_))) => continue,
                    Poll::Ready(Err(error)) => panic!("{error}"),
                },
                running => running,
            };
            statements.push((access, statement));
        }

        let count = |is_counted: &dyn Fn(&Access) -> bool| {
            let own = || statements.iter().filter(|(access, _)| is_counted(access)).map(|(_, statement)| statement);
            let running = own().filter(|statement| matches!(statement, Statement::Running(place) if place.has_slot()));
            (running.count(), own().filter(|statement| matches!(statement, Statement::Waiting(_))).count())
        };
        for Access { user, backend } in &accesses {
            let (load, of_user) = (queue.load(backend.id), count(&|other| other.user.id == user.id));
            assert_eq!((load.running, load.queued), count(&|other| other.backend.id == backend.id));
            assert!(load.running <= BACKEND_LIMIT && of_user.0 <= USER_LIMIT && of_user.1 <= USER_QUEUED);
            let waits = count(&|other| other.user.id == user.id && other.backend.id == backend.id).1 > 0;
            assert!(!waits || load.paused || load.running == BACKEND_LIMIT || of_user.0 == USER_LIMIT);
        }
    }
    drop(statements);
    let state = queue.0.lock();
    assert!(state.users.is_empty() && state.backends.is_empty() && state.waiting.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn no_limit_is_passed_and_nothing_waits_that_could_run(events in prop::collection::vec((0..9_u8, 0..60_usize), 1..120)) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(check(events));
    }
}

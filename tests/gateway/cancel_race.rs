//! A cancel that races its statement's end must never reach the next borrower of the lease.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_flight::error::FlightError;
use arrow_flight::{Action, CancelFlightInfoRequest, FlightInfo};
use futures::TryStreamExt;
use futures::future::join_all;
use prost::Message;
use tonic::Code;

use crate::harness::{Client, Gateway, PASSWORD};

const STATEMENTS: i64 = 100_000;
const SESSIONS: i64 = 20;

async fn fetch(mut client: Client, info: &FlightInfo) -> Result<Vec<i64>, FlightError> {
    let batches: Vec<_> = client.do_get(info.endpoint[0].ticket.clone().unwrap()).await?.try_collect().await?;
    Ok(batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect())
}

async fn cancel(mut client: Client, info: &FlightInfo) {
    let request = CancelFlightInfoRequest::new(info.clone()).encode_to_vec();
    if let Err(error) = client.do_action(Action::new("CancelFlightInfo", request)).await {
        assert!(is_cancelled(&error), "{error}");
    }
}

fn is_cancelled(error: &FlightError) -> bool {
    matches!(error, FlightError::Tonic(status) if [Code::Cancelled, Code::NotFound].contains(&status.code()))
}

/// Returns how many of the races the cancel won, and how many it lost.
async fn session(mut client: Client, numbers: std::ops::Range<i64>) -> [usize; 2] {
    let (mut races, mut previous) = ([0; 2], FlightInfo::new());
    for number in numbers {
        let info = client.execute(format!("SELECT {number}::BIGINT"), None).await.unwrap();
        let fetching = fetch(client.clone(), &info);
        let rows = match number % 8 {
            0 => tokio::join!(cancel(client.clone(), &info), fetching).1,
            4 => tokio::join!(fetching, cancel(client.clone(), &info)).0,
            // A cancel that comes late, while the next statement runs.
            1 if number % 16 == 1 => tokio::join!(cancel(client.clone(), &previous), fetching).1,
            _ => fetching.await,
        };
        if number % 4 == 0 {
            races[usize::from(rows.is_ok())] += 1;
        }
        match rows {
            Ok(rows) => assert_eq!(rows, [number]),
            Err(error) => assert!(number % 4 == 0 && is_cancelled(&error), "statement {number}: {error}"),
        }
        previous = info;
    }
    client.do_action(Action::new("CloseSession", "")).await.unwrap();
    races
}

#[tokio::test]
async fn cancels_that_race_completion_fail_no_other_statement() {
    let upstream = Gateway::start("kind = 'duckdb'\npath = ':memory:'\nthreads = 1");
    let account = format!("urls = ['{}']\nusername = 'ana'\npassword = '{PASSWORD}'", upstream.url);
    let relay = Gateway::start(&format!("kind = 'flight'\n{account}\npooling = 'statement'\nmax_sessions = 8"));
    let each = STATEMENTS / SESSIONS;
    let run = async |index| session(relay.log_in("ana").await, index * each..(index + 1) * each).await;
    let races = join_all((0..SESSIONS).map(run)).await;
    assert!((0..2).all(|side| races.iter().any(|races| races[side] > 0)), "one side won every race: {races:?}");
    relay.assert_nothing_held().await;
    upstream.assert_nothing_held().await;
}

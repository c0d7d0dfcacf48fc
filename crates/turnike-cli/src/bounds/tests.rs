use tokio::time::advance;

use super::*;

const MIB: usize = 1024 * 1024;

fn client(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
}

/// Opens a connection with a request in flight.
async fn busy(
    bounds: &Arc<Bounds>,
    side: Side,
    number: u8,
) -> Option<(ConnectionSlot, Allocation)> {
    let slot = bounds.admit(side, client(number)).await?;
    let allocation = slot.account().allocate(0);
    Some((slot, allocation))
}

async fn all_busy(
    bounds: &Arc<Bounds>,
    side: Side,
    numbers: &[u8],
) -> Vec<(ConnectionSlot, Allocation)> {
    let mut connections = Vec::new();
    for &number in numbers {
        connections.push(busy(bounds, side, number).await.unwrap());
    }
    connections
}

fn evicted(connections: &[(ConnectionSlot, Allocation)]) -> Vec<usize> {
    (0..connections.len()).filter(|&index| connections[index].0.account().is_evicted()).collect()
}

#[tokio::test(start_paused = true)]
async fn one_client_may_take_all_until_another_comes() {
    let bounds = Bounds::new(4, MIB);
    let first = all_busy(&bounds, Side::Client, &[1; 4]).await;
    assert!(busy(&bounds, Side::Client, 1).await.is_none());

    let second = all_busy(&bounds, Side::Client, &[2; 2]).await;
    assert_eq!((evicted(&first), evicted(&second)), (vec![2, 3], vec![]));
    for number in [1, 2] {
        assert!(busy(&bounds, Side::Client, number).await.is_none());
    }
    assert_eq!((bounds.used(Bound::Connections), bounds.given_way(Bound::Connections)), (4, 5));
}

#[tokio::test(start_paused = true)]
async fn a_resting_connection_goes_before_a_busy_one() {
    let bounds = Bounds::new(4, MIB);
    let resting = bounds.admit(Side::Client, client(1)).await.unwrap();
    let others = all_busy(&bounds, Side::Client, &[2, 2, 3]).await;
    advance(Duration::from_secs(1)).await;
    assert!(busy(&bounds, Side::Client, 4).await.is_some());
    assert!(resting.account().is_evicted() && evicted(&others).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_flood_closes_nobody_elses_resting_connection() {
    let bounds = Bounds::new(4, MIB);
    let resting = bounds.admit(Side::Client, client(1)).await.unwrap();
    let flood = all_busy(&bounds, Side::Client, &[2; 3]).await;
    advance(Duration::from_secs(1)).await;
    assert!(busy(&bounds, Side::Client, 2).await.is_none());
    assert!(busy(&bounds, Side::Client, 3).await.is_some());
    assert_eq!((resting.account().is_evicted(), evicted(&flood)), (false, vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_spare_upstream_connection_goes_first_and_one_with_a_permit_last() {
    let bounds = Bounds::new(4, MIB);
    let spare = bounds.admit(Side::Upstream, client(9)).await.unwrap();
    spare.account().assign(None, false);
    let held = all_busy(&bounds, Side::Upstream, &[1; 3]).await;
    held[2].0.account().assign(Some(client(1)), true);

    let _first = busy(&bounds, Side::Upstream, 2).await.unwrap();
    assert!(spare.account().is_evicted() && evicted(&held).is_empty());
    let _second = busy(&bounds, Side::Upstream, 3).await.unwrap();
    assert_eq!(evicted(&held), [1]);
}

#[tokio::test(start_paused = true)]
async fn memory_is_taken_from_the_client_with_most_and_not_from_the_last_to_ask() {
    let bounds = Bounds::new(10, 10 * MIB);
    let mut all = all_busy(&bounds, Side::Client, &[1, 1, 1, 2]).await;
    for ((_, allocation), mebibytes) in all.iter_mut().zip([2, 3, 2, 4]) {
        allocation.set(mebibytes * MIB);
    }
    assert_eq!((evicted(&all), bounds.used(Bound::Memory)), (vec![1], 8 * MIB));
    drop(all);
    assert_eq!(Bound::ALL.map(|bound| bounds.used(bound)), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_gives_way_alone_and_leaves_its_remains_to_its_connection() {
    let bounds = Bounds::new(1, 10 * MIB);
    let (slot, _in_use) = busy(&bounds, Side::Client, 9).await.unwrap();
    let [large, small] = [1, 2].map(|number| slot.account().stream(client(number)));
    let (_freed, tail) = (large.allocate(8 * MIB), small.allocate(3 * MIB));
    assert!(large.is_evicted() && !small.is_evicted() && !slot.account().is_evicted());

    large.end_stream();
    small.end_stream();
    assert_eq!((bounds.used(Bound::Memory), slot.account().state().counted), (3 * MIB, 3 * MIB));
    drop(tail);
    assert_eq!(bounds.used(Bound::Memory), 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_gave_way_for_memory_waits_a_second_for_a_new_connection() {
    let bounds = Bounds::new(20, 10 * MIB);
    let mut all = all_busy(&bounds, Side::Client, &[1; 11]).await;
    all.iter_mut().for_each(|(_, allocation)| allocation.set(MIB));
    assert!(busy(&bounds, Side::Upstream, 1).await.is_none());
    assert!(busy(&bounds, Side::Upstream, 2).await.is_some());
    advance(BACKOFF).await;
    assert!(busy(&bounds, Side::Upstream, 1).await.is_some());
}

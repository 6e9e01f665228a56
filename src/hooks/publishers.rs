//! When each publisher of a `publish-all` starts and is ended, and when the hooks follow. The
//! command drives this itself, since publishers write to its output and it returns their failure.

use crate::time::{Duration, Instant};

/// Publishers run one after the other, since each takes memory. The next starts all the same after
/// this long, and none waits past the second.
const TURN: Duration = Duration::from_secs(5);
const LAST_START: Duration = Duration::from_secs(15);
/// From then on the hooks do not wait for a publisher.
const SLOW: Duration = Duration::from_secs(20);

/// What the command is to do. Publishers go by their number.
#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Start(usize),
    /// End one that has run for too long. It counts as ended from here on.
    End(usize),
    /// Run the hooks. Publishers that still run are slow.
    Hooks,
    /// Wait for a publisher to end, and ask again soon in any case.
    Wait,
    Done,
}

pub struct PublishRun {
    count: usize,
    started: usize,
    running: Vec<usize>,
    began: Instant,
    /// When the next starts, if the latest has not ended.
    next_start: Instant,
    limit: Duration,
    owes_hooks: bool,
}

impl PublishRun {
    /// So many publishers, which have `limit` together.
    pub fn new(count: usize, limit: Duration, owes_hooks: bool, now: Instant) -> Self {
        let running = Vec::new();
        Self { count, started: 0, running, began: now, next_start: now, limit, owes_hooks }
    }

    pub fn ended(&mut self, publisher: usize) {
        self.running.retain(|running| *running != publisher);
    }

    pub fn next(&mut self, now: Instant) -> Order {
        let took = now - self.began;
        // Even the last has its turn, whatever those before it have left of the limit.
        let latest_runs = self.running.last().is_some_and(|last| last + 1 == self.started);
        if latest_runs && now < self.next_start {
            return Order::Wait;
        }
        if self.started < self.count {
            self.running.push(self.started);
            self.started += 1;
            self.next_start = (now + TURN).min(self.began + LAST_START);
            return Order::Start(self.started - 1);
        }
        if took >= self.limit
            && let Some(publisher) = self.running.pop()
        {
            return Order::End(publisher);
        }
        if self.owes_hooks && (self.running.is_empty() || took >= SLOW) {
            self.owes_hooks = false;
            return Order::Hooks;
        }
        if self.running.is_empty() { Order::Done } else { Order::Wait }
    }
}

#[cfg(test)]
mod tests {
    use super::Order::*;
    use super::*;

    /// The second of each order, for publishers that take so many seconds.
    fn orders(seconds: &[i64], limit: u32) -> Vec<(i64, Order)> {
        let at = |second: i64| Instant::from_millis(second * 1000);
        let mut schedule = PublishRun::new(seconds.len(), Duration::from_secs(limit), true, at(0));
        let (mut orders, mut now) = (Vec::new(), 0);
        loop {
            for (since, order) in &orders {
                if let Start(number) = order
                    && since + seconds[*number] <= now
                {
                    schedule.ended(*number);
                }
            }
            match schedule.next(at(now)) {
                Wait => now += 1,
                Done => return orders,
                order => orders.push((now, order)),
            }
        }
    }

    #[test]
    fn publishers_run_one_after_the_other_and_then_the_hooks() {
        assert_eq!(orders(&[1, 2], 60), [(0, Start(0)), (1, Start(1)), (3, Hooks)]);
    }

    #[test]
    fn a_hung_publisher_delays_the_next_by_five_seconds_and_the_hooks_by_twenty() {
        let expected = [(0, Start(0)), (5, Start(1)), (6, Start(2)), (20, Hooks), (60, End(0))];
        assert_eq!(orders(&[999, 1, 1], 60), expected);
    }

    #[test]
    fn the_last_has_its_turn_although_a_hung_one_has_used_up_the_limit() {
        assert_eq!(orders(&[999, 1], 3), [(0, Start(0)), (5, Start(1)), (6, End(0)), (6, Hooks)]);
    }

    #[test]
    fn however_many_hang_all_have_started_after_fifteen_seconds() {
        let starts = orders(&[999; 6], 60).into_iter().filter(|order| matches!(order.1, Start(_)));
        assert_eq!(starts.map(|order| order.0).collect::<Vec<_>>(), [0, 5, 10, 15, 15, 15]);
    }
}

//! A model's own threads and bounded queue, so that a slow model holds up no other.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::executor::{Executor, Job, Thread};
use super::queue::JobTime;
use crate::server::Limits;
use crate::server::error::ApiError;

pub struct Workers(Arc<Pool>);

struct Pool {
    executor: Arc<Executor>,
    max_threads: usize,
    limits: Limits,
    queue: Mutex<Queue>,
    job_arrived: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    job_time: JobTime,
    threads: usize,
    is_closed: bool,
}

impl Workers {
    /// Threads start as the load calls for them.
    pub fn new(executor: Arc<Executor>, max_threads: usize, limits: Limits) -> Self {
        Self(Arc::new(Pool {
            executor,
            max_threads,
            limits,
            queue: Mutex::default(),
            job_arrived: Condvar::new(),
        }))
    }

    pub fn depth(&self) -> usize {
        self.0.queue.lock().jobs.len()
    }

    pub fn max_threads(&self) -> usize {
        self.0.max_threads
    }

    pub fn has_room(&self) -> bool {
        self.0.has_room(&mut self.0.queue.lock())
    }

    /// Drops the jobs that nobody waits for, with the tensors and sequences that they hold.
    pub fn drop_abandoned(&self) {
        self.0.queue.lock().jobs.retain(|job| !job.reply.is_closed());
    }

    /// Queues the jobs side by side, and refuses those that do not fit.
    pub fn submit(&self, jobs: impl IntoIterator<Item = Job>) {
        let mut queue = self.0.queue.lock();
        // A caller who left has given back its share of memory, so its tensors must go too.
        queue.jobs.retain(|job| !job.reply.is_closed());
        for job in jobs {
            if job.continues_a_request() || self.0.has_room(&mut queue) {
                queue.jobs.push_back(job);
            } else {
                job.refuse(ApiError::OVERLOADED);
            }
        }
        if self.0.job_arrived.notify_one() || queue.threads == self.0.max_threads {
            return;
        }
        let pool = self.0.clone();
        match std::thread::Builder::new().name("model".to_owned()).spawn(move || pool.work()) {
            Ok(_) => queue.threads += 1,
            Err(_) if queue.threads > 0 => {}
            Err(error) => {
                let error = ApiError::Engine(format!("no thread could be started for it: {error}"));
                queue.jobs.drain(..).for_each(|job| job.refuse(error.clone()));
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.queue.lock().is_closed = true;
        self.0.job_arrived.notify_all();
    }
}

impl Pool {
    fn capacity(&self, queue: &Queue) -> usize {
        queue.job_time.capacity(self.max_threads, self.limits.max_queue_wait, self.limits.max_queue)
    }

    fn has_room(&self, queue: &mut Queue) -> bool {
        if queue.jobs.is_empty() {
            return true;
        }
        let capacity = self.capacity(queue);
        if queue.jobs.len() >= capacity {
            queue.jobs.retain(|job| !job.reply.is_closed());
        }
        queue.jobs.len() < capacity
    }

    fn work(&self) {
        let mut queue = self.queue.lock();
        while !queue.is_closed {
            let jobs = self.executor.next_batch(&mut queue.jobs);
            if jobs.is_empty() {
                self.job_arrived.wait(&mut queue);
                continue;
            }
            let time = MutexGuard::unlocked(&mut queue, || self.executor.execute(jobs, Thread::Worker));
            if time.is_some_and(|time| queue.job_time.record(time)) {
                // Until now the average was unknown, so the queue may hold more than can be done in time.
                let kept = self.capacity(&queue).min(queue.jobs.len());
                for job in queue.jobs.split_off(kept) {
                    match job.continues_a_request() {
                        true => queue.jobs.push_back(job),
                        false => job.refuse(ApiError::OVERLOADED),
                    }
                }
            }
        }
    }
}

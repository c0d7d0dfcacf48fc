//! A running server, and the CPU time that it has used.

use std::{fs, process::Child, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use turnike_bench::Result;

/// A process and its workers, which end with this.
pub struct Server {
    pub child: Child,
    pub port: u16,
}

impl Server {
    /// Of all its processes and threads, in the kernel too.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanos = 0;
        for process in self.workers()?.into_iter().chain([self.child.id()]) {
            for thread in fs::read_dir(format!("/proc/{process}/task"))? {
                let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
                nanos += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// Not every kernel lists a process's children, so this asks each process for its parent.
    fn workers(&self) -> Result<Vec<u32>> {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        let is_worker = |id: &u32| {
            fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|it| it.contains(&parent))
        };
        let ids =
            fs::read_dir("/proc")?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        Ok(ids.filter(is_worker).collect())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // nginx's master then ends its workers and waits for them. SIGKILL would orphan them.
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let _ = self.child.wait();
    }
}

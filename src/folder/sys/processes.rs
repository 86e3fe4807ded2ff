//! Ending a process together with all that it started, and telling whether all have ended.

use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Time for ssh to turn the terminal's echo back on.
const GRACE: Duration = Duration::from_millis(50);

/// `root` is an unreaped child of this process. If it leads a group, that takes in its orphans too.
pub fn end(root: Pid) {
    let mut doomed = vec![root];
    let mut signal_all = |signal| {
        add_descendants(&mut doomed);
        doomed.iter().for_each(|&pid| _ = kill_process(pid, signal));
        kill_process_group(root, signal).ok();
    };
    signal_all(Signal::TERM);
    thread::sleep(GRACE);
    signal_all(Signal::KILL);
}

/// Differs after each restart of the machine.
pub fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

fn add_descendants(family: &mut Vec<Pid>) {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = processes.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let mut others: Vec<_> = ids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
    others.retain(|(pid, _)| !family.contains(pid));
    while let Some(at) = others.iter().position(|(_, parent)| family.contains(parent)) {
        family.push(others.swap_remove(at).0);
    }
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in parentheses, may hold anything. The state and the parent follow it.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?)
}

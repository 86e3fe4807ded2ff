//! `puente service`

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use super::units::{Setting, Unit};
use super::{Context, Exit, Failure, Outcome, serve, text};
use crate::dag::STATE_DIR;
use crate::error::{Doing, shown};
use crate::replica::Replica;
use crate::transport::Address;

/// Print a systemd unit that serves replicas, or a timer that syncs one
///
/// The service runs this program as the replica's owner. Nothing is installed or started unless you
/// do it: puente service --output /etc/systemd/system && systemctl enable --now puente
#[derive(clap::Args)]
pub struct Args {
    /// The replicas [default: the one that the working directory is in]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Instead of serving, run `puente sync` this long after the last one ended
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "5m", value_parser = text::duration)]
    #[arg(conflicts_with = "http")]
    timer: Option<Duration>,
    /// Where the server listens [default: every address, port 7420]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "timer")]
    listen: Option<Address>,
    #[command(flatten)]
    listener: serve::HttpOptions,
    /// Make it for `systemctl --user`
    #[arg(long)]
    user: bool,
    /// Write each unit to its file in this directory, instead of printing
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replicas = serve::replicas(context, &self.dirs)?;
        let (owner, home) = account(&replicas[0])?;
        for other in &replicas[1..] {
            if self.timer.is_some() {
                return Err(Failure::new("a timer syncs one replica").hint("make one for each").into());
            } else if account(other)? != (owner, home.clone()) {
                let fault = format!("{} has another owner or secret than the first", shown(other.path()));
                return Err(Failure::new(fault).hint("give it a service of its own, on another port").into());
            }
        }
        let program = env::current_exe().doing(|| "find this program")?;
        let setting = Setting {
            program: text::bytes_of(&program),
            folders: &Vec::from_iter(replicas.iter().map(|replica| text::bytes_of(replica.path()))),
            home: home.to_str().ok_or_else(|| {
                Failure::new(format!(
                    "systemd cannot set PUENTE_HOME to {}, which is not UTF-8",
                    shown(&home)
                ))
            })?,
            owner: Some(owner).filter(|_| !self.user),
        };
        let units = match self.timer {
            Some(period) => setting.timer(period).into(),
            None => vec![setting.server(&self.server_options(context))],
        };
        match &self.output {
            Some(dir) => self.write(context, &context.path(dir), &units)?,
            None => {
                units.iter().for_each(|Unit { name, text }| context.console.out(format!("# {name}\n{text}")))
            }
        }
        Ok(Exit::Done)
    }

    fn server_options(&self, context: &Context<'_>) -> Vec<Vec<u8>> {
        let serve::HttpOptions { http, http_token_file } = &self.listener;
        let options = [
            ("--listen", self.listen.as_ref().map(|address| address.to_string().into_bytes())),
            ("--http", http.map(|address| address.to_string().into_bytes())),
            (
                "--http-token-file",
                http_token_file.as_ref().map(|it| text::bytes_of(&context.path(it)).to_vec()),
            ),
        ];
        options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten().collect()
    }

    fn write(&self, context: &Context<'_>, dir: &Path, units: &[Unit]) -> Result<(), Failure> {
        let differs =
            |unit: &&Unit| fs::read(dir.join(&unit.name)).is_ok_and(|old| old != unit.text.as_bytes());
        if let Some(unit) = units.iter().find(differs) {
            return Err(Failure::new(format!(
                "{} exists; nothing was written",
                shown(&dir.join(&unit.name))
            ))
            .hint("remove it, or print the new one without --output and compare them"));
        }
        for Unit { name, text } in units {
            let path = dir.join(name);
            fs::create_dir_all(dir)
                .and_then(|()| fs::write(&path, text))
                .doing(|| format!("write {}", shown(&path)))?;
            context.console.out(format!("Wrote {}", shown(&path)));
        }
        let (flag, last) = (if self.user { " --user" } else { "" }, &units[units.len() - 1].name);
        context.console.out(format!(
            "To start it: systemctl{flag} daemon-reload && systemctl{flag} enable --now {last}"
        ));
        Ok(())
    }
}

/// The replica's owner, who need not be the one asking, and the directory of its secret.
fn account(replica: &Replica) -> Result<(u32, PathBuf), Failure> {
    let state_dir = replica.path().join(STATE_DIR);
    let owner = state_dir.metadata().doing(|| format!("read {}", shown(&state_dir)))?.uid();
    Ok((owner, replica.home()))
}

//! `admin groups`

use klamm::{Admin, Client, ErrorCode, SeekTo};

use crate::common::Outcome;
use crate::report::{Report, list, or_dash};
use crate::{Partitions, each_at, parse_position};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Lists the groups of every type
    List,
    /// Shows a group's state, its members, and its offset and lag in each partition
    Describe { group: String },
    /// Moves a group that has no members
    Reset {
        group: String,
        #[command(flatten)]
        partitions: Partitions,
        /// Where to: start, end, an offset, or @ and milliseconds since 1970
        #[arg(long, value_parser = parse_position)]
        to: SeekTo,
        /// Only shows the offsets
        #[arg(long)]
        dry_run: bool,
        /// Creates the group if it does not exist
        #[arg(long)]
        create: bool,
    },
    /// Deletes a group's offsets in a topic
    Forget {
        group: String,
        #[command(flatten)]
        partitions: Partitions,
    },
    /// Deletes groups with their offsets
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
    },
}

pub(crate) async fn run(client: &Client, command: Command, report: &mut Report) -> Outcome {
    let admin = client.admin();
    match command {
        Command::List => {
            report.table(&["GROUP", "TYPE", "STATE"]);
            for it in admin.list_groups().await? {
                report.row(&[&it.id, &format!("{:?}", it.group_type), &format!("{:?}", it.state)]);
            }
        }
        Command::Describe { group } => describe(&admin, &group, report).await?,
        Command::Reset { group, partitions, to, dry_run, create } => {
            if !create {
                require_group(&admin, &group).await?;
            }
            let positions = each_at(&partitions.list(client).await?, to);
            let (heading, offsets) = match dry_run {
                true => ("WOULD MOVE TO", admin.list_offsets(positions).await),
                false => ("MOVED TO", admin.reset_group_offsets(&group, positions).await),
            };
            report.table(&["TOPIC", "PARTITION", heading]);
            for (partition, offset) in report.successes(offsets) {
                report.row(&[&partition.topic(), &partition.partition(), &offset]);
            }
        }
        Command::Forget { group, partitions } => {
            let partitions = partitions.list(client).await?;
            report.changed("FORGOTTEN", admin.delete_group_offsets(&group, partitions).await);
        }
        Command::Delete { groups } => report.changed("DELETED", admin.delete_groups(groups).await),
    }
    Ok(())
}

/// Committing an offset creates its group, so a mistyped name would otherwise seem to work.
async fn require_group(admin: &Admin, id: &str) -> Outcome {
    match admin.describe_groups([id]).await.into_result() {
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => {
            Err(format!("there is no group {id:?}; pass --create to create it").into())
        }
        outcome => Ok(outcome.map(drop)?),
    }
}

async fn describe(admin: &Admin, id: &str, report: &mut Report) -> klamm::Result<()> {
    for (_, group) in report.successes(admin.describe_groups([id]).await) {
        let (group_type, state) = (format!("{:?}", group.group_type), format!("{:?}", group.state));
        report.table(&["GROUP", "TYPE", "STATE", "ASSIGNOR"]);
        report.row(&[&id, &group_type, &state, &or_dash(group.assignor)]);

        if !group.members.is_empty() {
            report.table(&["MEMBER", "CLIENT", "HOST", "PARTITIONS"]);
        }
        for it in group.members {
            let name = it.group_instance_id.unwrap_or(it.id);
            report.row(&[&name, &it.client_id, &it.client_host, &list(&it.assignment)]);
        }

        report.table(&["TOPIC", "PARTITION", "COMMITTED", "END", "LAG"]);
        for (name, it) in report.successes(admin.group_lag(id).await?) {
            report.row(&[&name.topic(), &name.partition(), &it.committed, &it.end, &it.lag]);
        }
    }
    Ok(())
}

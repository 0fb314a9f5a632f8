//! One suite for both databases. `--features postgres-tests` adds the PostgreSQL half.
#![cfg(test)]

/// Makes a test of each case for each database.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                super::$case(crate::support::Place::sqlite()).await;
            })*
        }
        #[cfg(feature = "postgres-tests")]
        mod postgres {
            $(#[tokio::test]
            async fn $case() {
                super::$case(crate::cluster::shared().place()).await;
            })*
        }
    };
}

#[cfg(feature = "postgres-tests")]
mod cluster;
mod counters;
mod crashes;
mod delegations;
mod documents;
mod export;
mod files;
mod fleets;
mod named_tasks;
mod push;
mod receipts;
mod rules;
#[cfg(feature = "postgres-tests")]
mod shared;
#[cfg(feature = "postgres-tests")]
mod shared_calls;
mod support;
mod tasks;
mod upgrade;

//! Each command makes the runtime that suits it.

use std::io;

use futures_util::Stream;
use tokio::runtime::Builder;

use crate::failure::Failure;

/// Runs a command on this thread.
pub(crate) fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    run(&mut Builder::new_current_thread(), command)
}

/// Runs a server on `workers` threads, or on one for each core.
pub(crate) fn block_on_workers(
    workers: Option<usize>,
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    match workers {
        Some(0 | 1) => block_on(command),
        Some(count) => run(Builder::new_multi_thread().worker_threads(count), command),
        None => run(&mut Builder::new_multi_thread(), command),
    }
}

fn run(
    builder: &mut Builder,
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not outlast the command's time-out.
    runtime.shutdown_background();
    result
}

/// Completes on Ctrl-C or SIGTERM. Both are caught from the moment of this call.
#[cfg(unix)]
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

/// Completes on Ctrl-C, which is caught from the moment of this call.
#[cfg(windows)]
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

/// Gives an item for each SIGHUP, which is caught from the moment of this call.
#[cfg(unix)]
pub(crate) fn reload_signals() -> io::Result<impl Stream<Item = ()>> {
    let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    Ok(futures_util::stream::poll_fn(move |context| hangup.poll_recv(context)))
}

/// Windows has no such signal.
#[cfg(windows)]
pub(crate) fn reload_signals() -> io::Result<impl Stream<Item = ()>> {
    Ok(futures_util::stream::empty())
}

//! Lets a call finish after its caller has left.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use attache_transport::internal::Offloadable;
use futures_util::future::BoxFuture;
use tokio_util::task::TaskTracker;

/// A future that goes on as a task of its own if it is dropped early. Until then it costs no task.
pub(crate) struct Detached<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    tracker: TaskTracker,
}

impl<T: Send + 'static> Detached<T> {
    /// The box comes first, so that a large future is made in it and need not be copied there.
    pub(crate) fn new<F: Future<Output = T> + Send + 'static>(
        start: impl FnOnce() -> F,
        tracker: TaskTracker,
    ) -> Self {
        let work: Box<F> = Box::write(Box::new_uninit(), start());
        Self { work: Some(Box::<F>::into_pin(work)), tracker }
    }
}

impl<T: Send + 'static> Future for Detached<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(context));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| !std::thread::panicking())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.tracker.spawn_on(Offloadable::new(Box::pin(async { drop(work.await) })), &runtime);
        }
    }
}

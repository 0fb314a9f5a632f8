//! Moves the work on a large body off the runtime's workers, where it would hold up small calls.
//!
//! Decoding, checking, hashing and encoding are spread over many stages, and an answer's size is
//! known only when it has come. So the whole future of a call is wrapped in [`Offloadable`], and
//! the code that meets a large body calls [`offload_if_large`]. From then on the future is polled
//! on blocking threads. Its sockets and timers stay with the runtime.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, Semaphore};

/// A smaller body takes a worker for a millisecond or so.
const LARGE_BYTES: usize = 256 << 10;

/// One for each core. More threads would finish no sooner, and would crowd out the workers.
static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, Into::into)));

/// How the future that this thread is polling stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// It is not in an [`Offloadable`].
    Fixed,
    OnWorker,
    LeavingWorker,
    Offloaded,
    Returning,
}

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place::Fixed) };
}

/// Sets [`PLACE`] until it is dropped.
struct Entered(Place);

impl Entered {
    fn new(place: Place) -> Self {
        Self(PLACE.replace(place))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        PLACE.set(self.0);
    }
}

/// If `bytes` is large, what follows in the enclosing [`Offloadable`] runs off the workers.
pub async fn offload_if_large(bytes: usize) {
    if bytes < LARGE_BYTES {
        return;
    }
    match PLACE.get() {
        Place::OnWorker | Place::LeavingWorker => {
            PLACE.set(Place::LeavingWorker);
            futures_lite::future::yield_now().await;
        }
        Place::Returning => PLACE.set(Place::Offloaded),
        Place::Fixed | Place::Offloaded => {}
    }
}

/// Lets a future that lasts long go back to the workers, once it is done with a large body.
pub fn end_offload() {
    if PLACE.get() == Place::Offloaded {
        PLACE.set(Place::Returning);
    }
}

/// A boxed future that [`offload_if_large`] can move off the workers.
pub struct Offloadable<T>(State<T>);

enum State<T> {
    OnWorker(BoxFuture<'static, T>),
    Offloaded(BoxFuture<'static, Result<T, BoxFuture<'static, T>>>),
    Finished,
}

impl<T: Send + 'static> Offloadable<T> {
    /// Work that an offloaded future starts is offloaded too, since it may be handed the body.
    pub fn new(work: BoxFuture<'static, T>) -> Self {
        Self(match PLACE.get() {
            Place::Offloaded => State::Offloaded(poll_on_threads(Moved(Some(work))).boxed()),
            _ => State::OnWorker(work),
        })
    }
}

impl<T: Send + 'static> Future for Offloadable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        loop {
            match &mut self.0 {
                State::OnWorker(work) => {
                    let _entered = Entered::new(Place::OnWorker);
                    let polled = work.as_mut().poll(context);
                    if polled.is_ready() || PLACE.get() == Place::OnWorker {
                        return polled;
                    }
                    if let State::OnWorker(work) = std::mem::replace(&mut self.0, State::Finished) {
                        self.0 = State::Offloaded(poll_on_threads(Moved(Some(work))).boxed());
                    }
                }
                State::Offloaded(moved) => match ready!(moved.as_mut().poll(context)) {
                    Ok(output) => {
                        self.0 = State::Finished;
                        return Poll::Ready(output);
                    }
                    Err(work) => self.0 = State::OnWorker(work),
                },
                State::Finished => return Poll::Pending,
            }
        }
    }
}

/// An offloaded future.
struct Moved<T>(Option<BoxFuture<'static, T>>);

impl<T> Drop for Moved<T> {
    /// A call whose caller leaves goes on in a new [`Offloadable`], which must start offloaded.
    fn drop(&mut self) {
        let _entered = Entered::new(Place::Offloaded);
        self.0 = None;
    }
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Takes a thread for each poll, and none while `work` waits. The error gives back a future that
/// has called [`end_offload`].
async fn poll_on_threads<T: Send + 'static>(
    mut work: Moved<T>,
) -> Result<T, BoxFuture<'static, T>> {
    let woken = Arc::new(Woken::default());
    loop {
        let (thread, waker) = (THREADS.acquire().await, Waker::from(Arc::clone(&woken)));
        let polling = tokio::task::spawn_blocking(move || {
            let (_thread, _entered) = (thread, Entered::new(Place::Offloaded));
            let context = &mut Context::from_waker(&waker);
            let polled = work.0.as_mut().map_or(Poll::Pending, |work| work.as_mut().poll(context));
            (work, polled, PLACE.get())
        });
        let (polled, place);
        (work, polled, place) = match polling.await.map_err(|error| error.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop this future too.
            Err(Err(_)) => std::future::pending().await,
        };
        if let Poll::Ready(output) = polled {
            return Ok(output);
        }
        if let Some(work) = work.0.take_if(|_| place == Place::Returning) {
            return Err(work);
        }
        woken.0.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use std::thread::current;
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn only_large_work_leaves_the_worker_and_it_can_come_back() {
        let worker = current().id();
        let is_on_worker = move || current().id() == worker;
        let pause = || tokio::time::sleep(Duration::from_millis(50));
        let work = async move {
            let mut places = Vec::new();
            offload_if_large(LARGE_BYTES - 1).await;
            places.push(is_on_worker());
            offload_if_large(LARGE_BYTES).await;
            places.push(is_on_worker());
            pause().await;
            places.push(is_on_worker());
            let started = Offloadable::new(async move { is_on_worker() }.boxed());
            places.push(tokio::spawn(started).await.unwrap());
            end_offload();
            futures_lite::future::yield_now().await;
            places.push(is_on_worker());
            places
        };
        assert_eq!(Offloadable::new(work.boxed()).await, [true, false, false, false, true]);
    }

    #[tokio::test]
    async fn the_only_worker_runs_other_tasks_while_large_work_is_busy() {
        let ((tell_busy, busy), (release, released)) =
            (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
        let work = async move {
            offload_if_large(LARGE_BYTES).await;
            tell_busy.send(()).unwrap();
            released.recv_timeout(Duration::from_mins(1))
        };
        let large = tokio::spawn(Offloadable::new(work.boxed()));
        busy.await.unwrap();
        release.send(()).unwrap();
        assert_eq!(large.await.unwrap(), Ok(()));
    }
}

//! A future that carries its labels from poll to poll, and from thread to thread.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Labels;
use crate::runtime::label_scope::Scope;

pin_project_lite::pin_project! {
    /// A future whose samples carry labels, from [`Labels::attach`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Labelled<F> {
        #[pin]
        future: F,
        scope: Scope,
    }
}

impl Labels {
    /// Returns a future that has these labels whenever it is polled, in place of the thread's. The guards that it makes
    /// are its own, and can be held across `.await`.
    ///
    /// ```
    /// # async fn handle() {}
    /// let task = tickscope::Labels::new([("tenant", "acme")]).attach(handle());
    /// ```
    pub fn attach<F: IntoFuture>(self, future: F) -> Labelled<F::IntoFuture> {
        Labelled { future: future.into_future(), scope: Scope::new(self) }
    }
}

/// Gives the thread its own scope back, also if the poll panics.
struct Swapped<'a>(&'a mut Scope);

impl Drop for Swapped<'_> {
    fn drop(&mut self) {
        self.0.swap();
    }
}

impl<F: Future> Future for Labelled<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.scope.swap();
        let _swapped = Swapped(this.scope);
        this.future.poll(context)
    }
}

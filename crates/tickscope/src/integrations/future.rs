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
        // It is `None` only as it is dropped.
        #[pin]
        future: Option<F>,
        scope: Scope,
    }

    impl<F> PinnedDrop for Labelled<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _swapped = Swapped::begin(this.scope);
            this.future.set(None);
        }
    }
}

impl Labels {
    /// Returns a future that has these labels whenever it is polled or dropped, in place of the thread's. To keep the caller's
    /// labels too, begin with [`Labels::current`]. The guards that it makes never label other tasks, but they do label its
    /// other branches in a `join!` or `select!`, so attach labels to each branch.
    ///
    /// ```
    /// # async fn handle() {}
    /// let task = tickscope::Labels::new([("tenant", "acme")]).attach(handle());
    /// ```
    pub fn attach<F: IntoFuture>(self, future: F) -> Labelled<F::IntoFuture> {
        Labelled { future: Some(future.into_future()), scope: Scope::of_future(self) }
    }
}

/// Gives the thread its own scope back, also if the poll panics.
struct Swapped<'a>(&'a mut Scope);

impl<'a> Swapped<'a> {
    fn begin(scope: &'a mut Scope) -> Self {
        scope.swap();
        Self(scope)
    }
}

impl Drop for Swapped<'_> {
    fn drop(&mut self) {
        self.0.swap();
    }
}

impl<F: Future> Future for Labelled<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _swapped = Swapped::begin(this.scope);
        this.future.as_pin_mut().map_or(Poll::Pending, |future| future.poll(context))
    }
}

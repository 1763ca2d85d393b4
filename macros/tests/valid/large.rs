//! A call graph that is both deep and wide is searched in good time.

mod facade {
    pub use remat as engine;
}

struct Model(u32);

/// Each method calls the next 160 times, and the last calls the first.
macro_rules! ring {
    ($($name:ident => $next:ident),*) => {
        ring!(@steps [0 1 2 3 4 5 6 7 8 9] $($name => $next),*);
    };
    (@steps $steps:tt $($name:ident => $next:ident),*) => {
        $(ring!(@method $steps $name $next);)*
    };
    (@method [$($step:tt)*] $name:ident $next:ident) => {
        #[remat::check_overlap(crate = $crate::large::facade::engine)]
        impl Model {
            fn $name(&self) -> &Self {
                $(while self.0 > $step {
                    self.$next().$next().$next().$next().$next().$next().$next().$next()
                        .$next().$next().$next().$next().$next().$next().$next().$next();
                })*
                self
            }
        }
    };
}
ring!(a => b, b => c, c => a);

macro_rules! root {
    () => {
        #[remat::check_overlap(crate = $crate::large::facade::engine)]
        impl Model {
            #[remat::checkpoint(crate = $crate::large::facade::engine)]
            fn root(&self) {
                self.a();
            }
        }
    };
}
root!();

pub fn run() {
    Model(0).root();
    assert_eq!(remat::take_log(), "Checkpoint Model::root, leave");
}

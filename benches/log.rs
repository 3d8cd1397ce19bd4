//! The CPU cost of appending to the log and of reading it back at start-up.
//!
//! The files are in memory, so a sync costs nothing here. `postino-bench` measures real disks.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use postino::log::{Bundle, DataDir, Head, Log, Purpose, Recovery, Room, Traits, segment_name};
use tempfile::TempDir;

const SEGMENT_BYTES: u64 = 16 << 20;
const LOG_BYTES: usize = 8 << 20;
/// A message's size, and how many share a record and a batch.
const SHAPES: [(usize, usize); 3] = [(256, 1), (256, 128), (64 << 10, 1)];

struct Bench {
    log: Log,
    dir: DataDir,
    _files: TempDir,
}

impl Bench {
    fn new() -> Self {
        let files = tempfile::tempdir_in("/dev/shm").unwrap();
        let dir = DataDir::open(files.path(), 1).unwrap();
        let empty = Recovery::scan(dir.disk(0), dir.secret(0)).unwrap();
        let log = empty.open(SEGMENT_BYTES, Arc::default()).unwrap();
        let mut bench = Self { log, dir, _files: files };
        bench.make_room(0);
        bench
    }

    fn make_room(&mut self, bytes: usize) {
        while self.log.room(bytes, Purpose::Messages, 0) != Room::Ready {
            let job = self.log.take_job().expect("room is being made");
            self.log.job_done(job.run(&*self.dir.disk(0)), 0).unwrap();
        }
    }

    /// Makes the batches, and with `to_files` also writes them.
    fn fill(&mut self, (size, burst): (usize, usize), to_files: bool) {
        let message = vec![7; size];
        for first_seq in (0..(LOG_BYTES / size) as u64).step_by(burst) {
            let mut bundle = Bundle::with_capacity(size * burst);
            (0..burst)
                .for_each(|_| bundle.push(&[], &message, Traits::new(4, false, false, false)));
            self.make_room(bundle.record_bytes());
            self.log.append(bundle.finish(&Head { durable: true, first_seq, ..Head::default() }));
            let write = black_box(self.log.take_write().unwrap());
            if to_files {
                let name = segment_name(write.segment);
                self.dir.disk(0).write(&name, write.offset, &write.pieces).unwrap();
            }
            self.log.write_done();
        }
    }
}

fn log(criterion: &mut Criterion) {
    for shape @ (size, burst) in SHAPES {
        let mut group = criterion.benchmark_group(format!("log/{size}B x{burst}"));
        group.sample_size(10).throughput(Throughput::Elements((LOG_BYTES / size) as u64));
        group.bench_function("append", |bencher| {
            bencher.iter_batched_ref(
                Bench::new,
                |it| it.fill(shape, false),
                BatchSize::PerIteration,
            )
        });
        let mut bench = Bench::new();
        bench.fill(shape, true);
        group.bench_function("recover", |bencher| {
            bencher.iter(|| {
                let recovery = Recovery::scan(bench.dir.disk(0), bench.dir.secret(0)).unwrap();
                assert_eq!(recovery.records().count(), LOG_BYTES / size / burst);
            })
        });
    }
}

criterion_group!(benches, log);
criterion_main!(benches);

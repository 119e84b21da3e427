// Works in `checkOut` for 0.4 s of CPU time, and then sleeps on two lines, for 0.1 s and for 0.3 s.

import { Basket, Item } from "./basket";

declare const process: { cpuUsage(since?: { user: number }): { user: number } };

function checkOut(basket: Basket): number {
  const began = process.cpuUsage();
  let takings = 0;
  while (process.cpuUsage(began).user < 400_000) {
    takings += basket.total(1.2);
  }
  return takings;
}

function closeUp(cell: Int32Array): void {
  Atomics.wait(cell, 0, 0, 100);
  Atomics.wait(cell, 0, 0, 300);
}

const items: Item[] = [1, 2, 3].map((price) => ({ price, count: 50_000 }));
checkOut(new Basket(items));
closeUp(new Int32Array(new SharedArrayBuffer(4)));

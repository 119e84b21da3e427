// The hot function of shop.ts. Its types make its lines differ from those of the JavaScript.

export interface Item {
  price: number;
  count: number;
}

export class Basket {
  constructor(private readonly items: Item[]) {}

  total(rate: number): number {
    let sum = 0;
    for (const { price, count } of this.items) for (let i = 0; i < count; i++) sum += Math.sin(price * i) * rate;
    return sum;
  }
}
